"""Maps the tensors of a LeWM checkpoint to the leaves of our model."""

import re
from collections.abc import Iterator, Mapping

import jax
import numpy as np

from imwm_jax.core.actions import ActionSpace
from imwm_jax.core.config import ModelConfig
from imwm_jax.core.errors import InputError
from imwm_jax.models.encoder import imagenet
from imwm_jax.models.model import Model, initial
from imwm_jax.runtime import store

_VIT = r"encoder\.(?:encoder\.layer|layers)\.(\d+)\."  # As published, and as transformers 5 has it.
_BLOCK = r"predictor\.transformer\.layers\.(\d+)\."
_HEAD = {"net.0": "up", "net.1": "norm", "net.3": "down"}
MODULES = {
    r"encoder\.embeddings\.cls_token": "net-first",
    r"encoder\.embeddings\.position_embeddings": "net-positions",
    r"encoder\.embeddings\.patch_embeddings\.projection": "net-patch",
    r"encoder\.layernorm": "net-norm",
    _VIT + "layernorm_before": r"net-layers-\1-attention_norm",
    _VIT + "layernorm_after": r"net-layers-\1-mlp_norm",
    _VIT + r"attention\.(?:attention\.query|q_proj)": r"net-layers-\1-query",
    _VIT + r"attention\.(?:attention\.key|k_proj)": r"net-layers-\1-key",
    _VIT + r"attention\.(?:attention\.value|v_proj)": r"net-layers-\1-value",
    _VIT + r"attention\.(?:output\.dense|o_proj)": r"net-layers-\1-out",
    _VIT + r"(?:intermediate\.dense|mlp\.fc1)": r"net-layers-\1-mlp-up",
    _VIT + r"(?:output\.dense|mlp\.fc2)": r"net-layers-\1-mlp-down",
    **{f"projector.{theirs}": f"net-head-{ours}" for theirs, ours in _HEAD.items()},
    r"action_encoder\.patch_embed": "predictor-action_squeeze",
    r"action_encoder\.embed\.0": "predictor-action_up",
    r"action_encoder\.embed\.2": "predictor-action_down",
    r"predictor\.pos_embedding": "predictor-positions",
    r"predictor\.transformer\.norm": "predictor-norm",
    _BLOCK + r"adaLN_modulation\.1": r"predictor-layers-\1-modulation",
    _BLOCK + r"attn\.norm": r"predictor-layers-\1-attention_norm",
    _BLOCK + r"attn\.to_qkv": r"predictor-layers-\1-attention",
    _BLOCK + r"attn\.to_out\.0": r"predictor-layers-\1-attention-out",
    _BLOCK + r"mlp\.net\.0": r"predictor-layers-\1-mlp_norm",
    _BLOCK + r"mlp\.net\.1": r"predictor-layers-\1-mlp-up",
    _BLOCK + r"mlp\.net\.4": r"predictor-layers-\1-mlp-down",
    **{f"pred_proj.{theirs}": f"predictor-head-{ours}" for theirs, ours in _HEAD.items()},
}
VECTORS = {"weight": "scale", "bias": "bias", "running_mean": "mean", "running_var": "variance"}


def convert(
    tensors: Mapping[str, np.ndarray], config: ModelConfig, space: ActionSpace, source: str
) -> Model:
    """Returns the model. A tensor that is missing, left over or misshapen is an error."""
    arrays: dict[str, np.ndarray] = {}
    for name, tensor in tensors.items():
        if not np.isfinite(tensor).all():
            raise InputError(f"{source}: {name} is not finite. Import an earlier checkpoint.")
        for ours, array in convert_tensor(name, tensor):
            arrays[name if ours in arrays else ours] = array  # A duplicate is then left over.
    empty = jax.eval_shape(lambda: initial(config, space.size, jax.random.key(0)))
    parts = store.fill({"net": empty.encoder.net, "predictor": empty.predictor}, arrays, source)
    encoder = imagenet(parts["net"], config).replace(aspect_ratios=(1.0,))
    return Model(encoder, parts["predictor"], space, None, config)


def convert_tensor(name: str, tensor: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yields our names and layouts for one tensor, or its own name if it is unknown."""
    module, _, kind = name.rpartition(".")
    if place := _place(name):  # An embedding, with a batch axis of 1.
        yield place, tensor.reshape(-1, tensor.shape[-1])
    elif not (place := _place(module)):
        yield name, tensor
    elif kind == "num_batches_tracked":
        return  # BatchNorm's step counter has no part in a prediction.
    elif kind != "weight" or tensor.ndim < 2:
        yield f"{place}-{VECTORS.get(kind, kind)}", tensor
    else:
        # Torch has (out, in, *window); a patch here runs over rows, columns and then channels.
        kernel = np.moveaxis(tensor, 1, -1).reshape(len(tensor), -1).T
        parts = ["-query", "-key", "-value"] if module.endswith("to_qkv") else [""]
        for part, columns in zip(parts, np.array_split(kernel, len(parts), axis=1), strict=True):
            yield f"{place}{part}-kernel", columns


def _place(module: str) -> str | None:
    for pattern, ours in MODULES.items():
        if match := re.fullmatch(pattern, module):
            return match.expand(ours)
    return None
