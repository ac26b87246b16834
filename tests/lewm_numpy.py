"""LeWM's forward pass in plain NumPy, on tensors with PyTorch's names."""

import numpy as np
from scipy import special

HEAD_SIZE = 64
WINDOW = 3


def apply_linear(tensors, name, x):
    kernel = tensors[f"{name}.weight"]
    return x @ kernel.reshape(len(kernel), -1).T + tensors.get(f"{name}.bias", 0)


def standardize(x, epsilon):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)


def apply_layer_norm(tensors, name, x, epsilon=1e-5):
    return standardize(x, epsilon) * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]


def gelu(x):
    return x * special.ndtr(x)


def silu(x):
    return x * special.expit(x)


def attend(query, key, value, is_causal):
    query, key, value = (
        x.reshape(len(x), -1, HEAD_SIZE).swapaxes(0, 1) for x in (query, key, value)
    )
    logits = query @ key.swapaxes(1, 2) / HEAD_SIZE**0.5
    if is_causal:
        logits = np.where(np.tri(logits.shape[-1], dtype=bool), logits, -np.inf)
    return np.concatenate(special.softmax(logits, axis=-1) @ value, axis=1)


def apply_head(tensors, name, x):
    x = apply_linear(tensors, f"{name}.net.0", x)
    mean, variance, scale, bias = (
        tensors[f"{name}.net.1.{part}"]
        for part in ("running_mean", "running_var", "weight", "bias")
    )
    x = (x - mean) / np.sqrt(variance + 1e-5) * scale + bias
    return apply_linear(tensors, f"{name}.net.3", gelu(x))


def encode(tensors, frame):
    """Maps uint8 [224, 224, 3] to the latent."""
    image = (frame / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    patches = image.reshape(16, 14, 16, 14, 3).transpose(0, 2, 4, 1, 3).reshape(256, -1)
    x = apply_linear(tensors, "encoder.embeddings.patch_embeddings.projection", patches)
    x = np.concatenate([tensors["encoder.embeddings.cls_token"][0], x])
    x += tensors["encoder.embeddings.position_embeddings"][0]
    for layer in (f"encoder.layers.{index}" for index in range(12)):
        y = apply_layer_norm(tensors, f"{layer}.layernorm_before", x, 1e-12)
        projections = (apply_linear(tensors, f"{layer}.attention.{name}_proj", y) for name in "qkv")
        x += apply_linear(tensors, f"{layer}.attention.o_proj", attend(*projections, False))
        y = apply_layer_norm(tensors, f"{layer}.layernorm_after", x, 1e-12)
        y = gelu(apply_linear(tensors, f"{layer}.mlp.fc1", y))
        x += apply_linear(tensors, f"{layer}.mlp.fc2", y)
    return apply_head(
        tensors, "projector", apply_layer_norm(tensors, "encoder.layernorm", x[0], 1e-12)
    )


def predict(tensors, latents, blocks):
    """Returns the successor of the last of `latents` [T, D], with T at most `WINDOW`."""
    action = apply_linear(tensors, "action_encoder.patch_embed", blocks)
    action = silu(apply_linear(tensors, "action_encoder.embed.0", action))
    condition = silu(apply_linear(tensors, "action_encoder.embed.2", action))
    x = latents + tensors["predictor.pos_embedding"][0, : len(latents)]
    for layer in (f"predictor.transformer.layers.{index}" for index in range(6)):
        modulation = apply_linear(tensors, f"{layer}.adaLN_modulation.1", condition)
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = np.split(modulation, 6, axis=1)
        y = standardize(x, 1e-6) * (1 + scale) + shift
        y = apply_layer_norm(tensors, f"{layer}.attn.norm", y)
        y = attend(*np.split(apply_linear(tensors, f"{layer}.attn.to_qkv", y), 3, axis=1), True)
        x += gate * apply_linear(tensors, f"{layer}.attn.to_out.0", y)
        y = standardize(x, 1e-6) * (1 + mlp_scale) + mlp_shift
        y = apply_layer_norm(tensors, f"{layer}.mlp.net.0", y)
        y = gelu(apply_linear(tensors, f"{layer}.mlp.net.1", y))
        x += mlp_gate * apply_linear(tensors, f"{layer}.mlp.net.4", y)
    return apply_head(
        tensors, "pred_proj", apply_layer_norm(tensors, "predictor.transformer.norm", x[-1])
    )


def roll_out(tensors, latent, blocks):
    latents = [latent]
    for step in range(1, len(blocks) + 1):
        latents.append(predict(tensors, np.stack(latents[-WINDOW:]), blocks[:step][-WINDOW:]))
    return np.stack(latents[1:])
