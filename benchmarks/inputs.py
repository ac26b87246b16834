"""Weights and problems in NumPy, so that every library gets the same ones."""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from benchmarks.cases import CRITICS, Case

BLOCK, LIMIT = 5, 2.0
SIZES = {
    "paper": {"input_dim": 192, "depth": 6, "heads": 16, "dim_head": 64, "mlp_dim": 2048},
    "small": {"input_dim": 64, "depth": 2, "heads": 4, "dim_head": 16, "mlp_dim": 256},
}
STATE_SIZES = {"paper": 192, "trained": 192, "small": 64, "shipped": 9, "mlp": 8, "pendulum": 2}
STATE_SIZES |= dict.fromkeys(CRITICS, 24)
ACTIONS = 6  # With 24 numbers of state, those of walker_run.


def problems(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """Returns starts and goals [problems, D]. The first is the same at every size."""
    draws = np.random.default_rng(0).normal(size=(case.problems, 2, STATE_SIZES[case.model]))
    return np.float32(draws[:, 0]), np.float32(draws[:, 1])


def action_shape(case: Case) -> tuple[int, int]:
    if case.model in CRITICS:
        return case.horizon, ACTIONS
    block = 1 if case.model in ("mlp", "pendulum") else BLOCK
    return case.horizon * block, 1 if case.model == "pendulum" else 2


def clips(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns uint8 frames [count, 4, 224, 224, 3] and the action blocks [count, 3, 10] between."""
    rng = np.random.default_rng(0)
    frames = rng.integers(0, 256, (count, 4, 8, 8, 3), np.uint8).repeat(28, 2).repeat(28, 3)
    return frames, np.float32(rng.normal(size=(count, 3, 2 * BLOCK)))


def mlp_weights() -> list[np.ndarray]:
    rng, sizes = np.random.default_rng(0), itertools.pairwise([10, 64, 64, 8])
    return [np.float32(rng.normal(size=(a, b)) / np.sqrt(a)) for a, b in sizes]


def tdmpc2_kernels() -> dict[str, list[np.ndarray]]:
    """Returns each network's kernels. All critics share theirs, so any two give the same value."""
    step, rng = [512 + ACTIONS, 512, 512], np.random.default_rng(0)
    sizes = {"encoder": [24, 256, 512], "dynamics": [*step, 512], "outcome": [*step, 101]}
    sizes |= {"critics": [*step, 101], "policy": [512, 512, 512, 2 * ACTIONS]}
    return {
        name: [np.float32(rng.normal(size=(a, b)) / np.sqrt(a)) for a, b in itertools.pairwise(x)]
        for name, x in sizes.items()
    }


def transitions(case: Case) -> list[np.ndarray]:
    """Returns the states, actions and rewards of clips, each [problems, horizon + 1, ...]."""
    rng, steps = np.random.default_rng(0), (case.problems, case.horizon + 1)
    return [np.float32(rng.uniform(-1, 1, (*steps, *size))) for size in [(24,), (ACTIONS,), ()]]


def toy_step(xp: Any, weights: list | None, state: Any, action: Any) -> Any:
    """A residual MLP, or without `weights` a pendulum. `xp` is torch or jax.numpy."""
    if weights is None:
        speed = state[..., 1] + 0.05 * (15 * xp.sin(state[..., 0]) + 3 * action[..., 0])
        return xp.stack([state[..., 0] + 0.05 * speed, speed], -1)
    x = xp.concatenate([state, action], -1)
    for kernel in weights[:-1]:
        x = xp.clip(x @ kernel, min=0)
    return state + 0.1 * (x @ weights[-1])


def toy_cost(state: Any, action: Any) -> Any:
    return (state**2).sum(-1) + 0.01 * (action**2).sum(-1)


def write_lewm(folder: Path, model: str) -> None:
    """Writes a LeWM checkpoint with random weights, its zero-initialised gates included."""
    sizes, rng, tensors = SIZES[model], np.random.default_rng(0), {}
    for name, shape in _lewm_shapes(**sizes).items():
        noise = rng.normal(size=shape)
        if len(shape) > 1 and name.endswith("weight"):
            tensors[name] = np.float32(noise / np.sqrt(np.prod(shape[1:])))
        else:
            tensors[name] = np.float32(0.1 * noise + name.endswith(("weight", "var")))
    config = {
        "encoder": {"size": "tiny", "patch_size": 14, "image_size": 224},
        "predictor": sizes | {"num_frames": 3, "hidden_dim": sizes["input_dim"]},
        "action_encoder": {"input_dim": 2 * BLOCK, "emb_dim": sizes["input_dim"]},
        "projector": {"hidden_dim": sizes["mlp_dim"]},
    }
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    save_file(tensors, folder / "model.safetensors")


def _lewm_shapes(input_dim: int, depth: int, heads: int, dim_head: int, mlp_dim: int) -> dict:
    d, inner, hidden = input_dim, heads * dim_head, mlp_dim
    vit = {f"attention.{x}_proj": (192, 192) for x in "qkvo"}
    vit |= {"mlp.fc1": (768, 192), "mlp.fc2": (192, 768)}
    vit |= {"layernorm_before": (192,), "layernorm_after": (192,)}
    block = {"attn.norm": (d,), "attn.to_qkv": (3 * inner, d), "attn.to_out.0": (d, inner)}
    block |= {"mlp.net.0": (d,), "mlp.net.1": (hidden, d), "mlp.net.4": (d, hidden)}
    block |= {"adaLN_modulation.1": (6 * d, d)}
    weights = {
        "encoder.embeddings.patch_embeddings.projection": (192, 3, 14, 14),
        "encoder.layernorm": (192,),
        "predictor.transformer.norm": (d,),
        "action_encoder.patch_embed": (10, 2 * BLOCK, 1),
        "action_encoder.embed.0": (4 * d, 10),
        "action_encoder.embed.2": (d, 4 * d),
    }
    weights |= {f"encoder.layers.{i}.{k}": v for i in range(12) for k, v in vit.items()}
    for i in range(depth):
        weights |= {f"predictor.transformer.layers.{i}.{k}": v for k, v in block.items()}
    shapes = {
        "encoder.embeddings.cls_token": (1, 1, 192),
        "encoder.embeddings.position_embeddings": (1, 257, 192),
        "predictor.pos_embedding": (1, 3, d),
    }
    for head, width in (("projector", 192), ("pred_proj", d)):
        layers = {0: (hidden, width), 1: (hidden,), 3: (d, hidden)}
        weights |= {f"{head}.net.{i}": shape for i, shape in layers.items()}
        shapes |= {f"{head}.net.1.running_{x}": (hidden,) for x in ("mean", "var")}
    shapes |= {f"{name}.weight": shape for name, shape in weights.items()}
    return shapes | {f"{k}.bias": v[:1] for k, v in weights.items() if not k.endswith("qkv")}
