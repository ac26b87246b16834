"""Reads the files of a LeWM checkpoint. No code in them is run or imported."""

import json
import re
from pathlib import Path

import numpy as np
import safetensors.numpy

from imwm_jax.core.config import ModelConfig
from imwm_jax.core.errors import InputError, lookup, optional
from imwm_jax.core.recipes import SIZES

CONFIG = "config.json"
WEIGHTS = ["model.safetensors", "weights.pt"]
VIT_SIZES = {"tiny": (192, 12), "small": (384, 12), "base": (768, 12), "large": (1024, 24)}


def locate(source: str | Path) -> Path:
    """Returns a local folder as it is, and downloads a Hugging Face name such as owner/model."""
    folder = Path(source).expanduser()
    if folder.is_dir():
        return folder
    # A mistyped path inside an existing folder is not sent to the hub.
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(source)) or folder.parent.is_dir():
        raise InputError(f"No folder at {folder}. Give one, or a Hugging Face name (owner/model).")
    hub = optional("huggingface_hub", extra="lewm")
    try:
        return Path(hub.snapshot_download(str(source), allow_patterns=[CONFIG, *WEIGHTS]))
    except Exception as error:  # The hub client has an error type for each way to fail.
        raise InputError(
            f"{source} is no folder here, and Hugging Face did not supply it "
            f"({type(error).__name__}). Check the name, or download it and give the folder."
        ) from error


def read_config(folder: Path, action_size: int, horizon: int) -> ModelConfig:
    """Turns LeWM's Hydra tree into our sizes. Its `_target_` entries are ignored."""
    path = folder / CONFIG
    try:
        tree = json.loads(path.read_bytes())
        encoder, predictor = tree["encoder"], tree["predictor"]
        vit_width, vit_depth = lookup("encoder size", encoder["size"], VIT_SIZES)
        block, odd = divmod(tree["action_encoder"]["input_dim"], action_size)
        config = ModelConfig(
            encoder="vit",
            predictor="transformer",
            image_size=encoder["image_size"],
            latent_size=predictor["input_dim"],
            width=SIZES["paper"]["width"],
            history=1,  # LeWM plans from one frame.
            block=block,
            horizon=horizon,
            window=predictor["num_frames"],
            depth=predictor["depth"],
            heads=predictor["heads"],
            head_size=predictor.get("dim_head", 64),
            mlp_size=predictor["mlp_dim"],
            projector_size=tree["projector"]["hidden_dim"],
            patch=encoder["patch_size"],
            vit_width=vit_width,
            vit_depth=vit_depth,
        )
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a LeWM configuration ({type(error).__name__}: {error}). Give the "
            f"folder that holds {CONFIG} and {' or '.join(WEIGHTS)}."
        ) from error
    if odd or not block:
        raise InputError(
            f"{path}: the model takes {tree['action_encoder']['input_dim']} numbers a step, which "
            f"is no multiple of the {action_size} in the action statistics. Give its own task's."
        )
    config.check()
    return config


def read_tensors(folder: Path) -> dict[str, np.ndarray]:
    path = next((folder / name for name in WEIGHTS if (folder / name).is_file()), None)
    if path is None:
        raise InputError(
            f"{folder} has no {' or '.join(WEIGHTS)}. Rename the state dict to weights.pt; a "
            "pickled module (_object.ckpt) is never loaded."
        )
    torch = optional("torch", extra="lewm") if path.suffix == ".pt" else None
    try:
        if torch is None:
            return safetensors.numpy.load_file(path)
        tensors = torch.load(path, map_location="cpu", weights_only=True)
        return {name: tensor.detach().float().numpy() for name, tensor in tensors.items()}
    except Exception as error:  # Truncation and refused pickles come as many types.
        raise InputError(
            f"{path} is truncated, or holds more than plain tensors ({type(error).__name__}). "
            "Download it again, or save the model's state_dict() alone."
        ) from error
