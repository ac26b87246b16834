"""Trains all the members of an ensemble in one vmapped step."""

import contextlib
import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from imwm_jax.core import devices, keys
from imwm_jax.core.ensemble import Ensemble, average, is_ensemble
from imwm_jax.core.errors import InputError, check_count, check_number, check_shape
from imwm_jax.core.files import write_json
from imwm_jax.core.rows import Rows, count_rows
from imwm_jax.core.trees import Node, PyTree, as_pytree, mask_weights, static
from imwm_jax.models.predictor import Metrics
from imwm_jax.runtime import store
from imwm_jax.runtime.fit import Curves, Stage, begin, fit, update
from imwm_jax.runtime.folders import lock_directory

IDENTITY_FILE = "identity.json"


def fit_ensemble(
    ensemble: Ensemble,
    loss: Callable,
    data: PyTree,
    *,
    steps: int = 2000,
    batch: int = 128,
    learning_rate: float = 3e-3,
    seed: int = 0,
    folder: str | Path | None = None,
) -> tuple[Ensemble, Curves]:
    """Returns the trained ensemble with its curves. Each member draws batches of its own.

    Only weights change. Batch statistics, keys and counters stay, and modules run in evaluation
    mode, as they do in a planner.

    Args:
        ensemble: from `make_ensemble`, of members with different first weights.
        loss: (member, batch, key) -> a scalar, or a scalar and a dict of others to log.
        data: a pytree of arrays with one row an example, or one with `sample(key, count)`.
        steps: updates, by AdamW.
        batch: examples for each member in an update.
        learning_rate: at its peak.
        seed: of the batches.
        folder: if given, keeps the progress, from which the same call resumes.
    """
    if not is_ensemble(ensemble):
        raise InputError(f"ensemble must come from make_ensemble, got {type(ensemble).__name__}.")
    if not hasattr(data, "sample"):
        count_rows("The arrays of data", data)
        data = Rows(data)
    size, rate = (
        ensemble.size * check_count("batch", batch),
        check_number("learning_rate", learning_rate),
    )
    stage = Stage("ensemble", check_count("steps", steps), size, rate)
    leaves, structure = jax.tree.flatten(ensemble)
    is_weight = mask_weights(ensemble)
    if not any(is_weight):
        raise InputError("The members have no floating-point weight to train. Use nnx.Param.")
    weights = [x if trained else None for x, trained in zip(leaves, is_weight, strict=True)]
    fixed = [None if trained else x for x, trained in zip(leaves, is_weight, strict=True)]
    together = _EnsembleLoss(as_pytree("loss", loss), fixed, structure)
    key = keys.stream(seed, "ensemble")
    with contextlib.ExitStack() as stack:
        directory = None
        if folder is not None:
            directory = _locate_progress(
                Path(folder).expanduser(), stage, weights, together, data, key
            )
            stack.enter_context(lock_directory(directory))
        weights, curves = fit(stage, weights, together, lambda _: data, key, directory)
    return together.merge_weights(weights), curves


class _EnsembleLoss(Node):
    """The mean loss of the members. Each leaf is in `fixed` or `weights`, and None in the other."""

    loss: Callable
    fixed: list
    structure: Any = static()

    def merge_weights(self, weights: list) -> Ensemble:
        pairs = zip(weights, self.fixed, strict=True)
        return jax.tree.unflatten(self.structure, [y if x is None else x for x, y in pairs])

    def __call__(self, weights: list, batch: PyTree, key: jax.Array) -> tuple[jax.Array, Metrics]:
        return _together(self.loss, self.merge_weights(weights), batch, key)


def _locate_progress(
    root: Path, stage: Stage, weights: list, loss: _EnsembleLoss, data: PyTree, key: jax.Array
) -> Path:
    """Returns the directory of this training's progress, which no other training resumes.

    Its name is a hash of the inputs and the compiled update. Another JAX version words the same
    update differently, so across versions the loss is compared by its value and gradient.
    """
    state = begin(stage, weights, loss, data, key)
    name = store.fingerprint(lambda *x: update(stage, *x), state, loss, data, key)
    inputs = store.digest_leaves((weights, loss, data, key), dataclasses.asdict(stage))
    probe = jax.device_get(_probe_loss(weights, loss, data.sample(key, stage.batch), key)).tolist()
    for path in sorted(root.glob(f"*/{IDENTITY_FILE}")):
        stored = json.loads(path.read_bytes())
        if (
            stored["inputs"] == inputs
            and stored["jax"] != jax.__version__
            and np.allclose(np.float64(stored["probe"]), probe, rtol=1e-4, atol=0)
        ):
            return path.parent
    record = {"inputs": inputs, "jax": jax.__version__, "probe": probe}
    devices.once(lambda: write_json(root / name[:16] / IDENTITY_FILE, record))
    return root / name[:16]


@jax.jit
@devices.exact
def _probe_loss(weights: list, loss: _EnsembleLoss, batch: PyTree, key: jax.Array) -> jax.Array:
    """Returns the loss and the norm of its gradient."""
    (value, _), gradients = jax.value_and_grad(loss, has_aux=True)(weights, batch, key)
    return jnp.stack([value, optax.tree.norm(gradients)])


def _together(
    loss: Callable, ensemble: Ensemble, batch: PyTree, key: jax.Array
) -> tuple[jax.Array, Metrics]:
    batches = jax.tree.map(lambda x: x.reshape(ensemble.size, -1, *x.shape[1:]), batch)
    losses = jax.vmap(loss)(ensemble.members, batches, jax.random.split(key, ensemble.size))
    value, metrics = average(losses if isinstance(losses, tuple) else (losses, {}))
    check_shape("What loss returns", jnp.shape(value), ())
    return value, metrics
