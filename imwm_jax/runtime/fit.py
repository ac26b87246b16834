"""The one training loop: compiled, resumable, and the same whether or not it was interrupted."""

import dataclasses
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from imwm_jax.core import devices
from imwm_jax.core.errors import InputError
from imwm_jax.core.rows import Rows
from imwm_jax.core.trees import Node, PyTree, as_pytree, stepper
from imwm_jax.data.windows import Windows
from imwm_jax.models.predictor import Metrics
from imwm_jax.runtime import store
from imwm_jax.runtime.progress import progress

CURVE_POINTS = 50
ACCELERATOR_STEPS_PER_CALL = 50

Loss = Callable[[PyTree, Any, jax.Array], tuple[jax.Array, Metrics]]
Source = Callable[[int], Windows | Rows]  # What a step draws its batch from.
Curves = dict[str, list]


@dataclasses.dataclass(frozen=True)
class Stage:
    """The settings of one training stage.

    `cpu_steps_per_call` is 1 by default, because inside a compiled loop XLA's CPU backend takes 30
    times as long over a convolution's gradient.
    """

    name: str
    steps: int
    batch: int
    learning_rate: float
    muon: bool = False
    cpu_steps_per_call: int = 1

    def optimiser(self) -> optax.GradientTransformation:
        warmup = self.steps // 20
        rate = optax.warmup_cosine_decay_schedule(0.0, self.learning_rate, warmup, self.steps)
        rule = (
            functools.partial(optax.contrib.muon, consistent_rms=0.2) if self.muon else optax.adamw
        )
        return optax.chain(optax.clip_by_global_norm(1.0), rule(rate, weight_decay=0.01))

    def point(self, step: jax.Array | np.ndarray) -> jax.Array | np.ndarray:
        """Says which point of the training curve averages `step`."""
        return step // -(-self.steps // CURVE_POINTS)


class Progress(Node):
    """All that resuming needs. Each step's key comes from its number, so no key is stored."""

    model: PyTree
    moments: optax.OptState
    step: jax.Array
    sums: Metrics


def fit(
    stage: Stage, model: PyTree, loss: Loss, data: Source, key: jax.Array, folder: Path | None
) -> tuple[PyTree, Curves]:
    """Trains `model`, going on from the newest save in any `folder`. Returns it with curves."""
    loss = as_pytree("loss", loss)
    state = begin(stage, model, loss, data(0), key)
    saves = store.Saves(folder)
    state = saves.newest(state)[0]

    step = int(state.step)
    leaves, structure = jax.tree.flatten(devices.copied(state))

    def flat_update(
        loss: Loss, key: jax.Array, data: Windows, leaves: list, step_count: jax.Array
    ) -> tuple[list, jax.Array]:
        state = jax.tree.unflatten(structure, leaves)
        if steps_per_call == 1:
            state, value = update(stage, state, loss, data, key)
        else:
            state, value = update_repeatedly(stage, state, loss, data, key, step_count)
        return devices.whole((jax.tree.leaves(state), value))

    steps_per_call = stage.cpu_steps_per_call if devices.on_cpu() else ACCELERATOR_STEPS_PER_CALL
    advance, previous = stepper(flat_update, *devices.copied((loss, key))), jnp.zeros(())
    source, placed = None, None
    with progress(stage.name, stage.steps, "step", step) as bar:
        while step < stage.steps:
            if data(step) is not source:
                source = data(step)
                placed = devices.copied(source)
            end = min(step + steps_per_call, stage.steps)
            end = next((i for i in range(step + 1, end) if data(i) is not source), end)
            leaves, value = advance(placed, leaves, np.int32(end - step))
            _check(stage, previous)  # One call late, so that the device is never idle.
            previous = value
            bar.update(end - step)
            step = end
            if step == stage.steps or saves.due():
                _check(stage, value)
                state = jax.tree.unflatten(structure, jax.device_get(leaves))
                saves.add(step, state, {})

    counts = np.bincount(stage.point(np.arange(stage.steps)))
    curves = {name: np.asarray(sums)[: len(counts)] / counts for name, sums in state.sums.items()}
    return jax.device_put(state.model), {"step": np.cumsum(counts).tolist()} | {
        name: [float(f"{value:.5g}") for value in curve] for name, curve in curves.items()
    }


@functools.partial(jax.jit, static_argnums=0)
def begin(stage: Stage, model: PyTree, loss: Loss, data: Windows, key: jax.Array) -> Progress:
    names = ["loss", *jax.eval_shape(lambda: loss(model, data.sample(key, stage.batch), key))[1]]
    sums = {name: jnp.zeros(CURVE_POINTS) for name in names}
    return Progress(model, stage.optimiser().init(model), jnp.int32(0), sums)


def update(
    stage: Stage, state: Progress, loss: Loss, data: Windows, key: jax.Array
) -> tuple[Progress, jax.Array]:
    """Takes one step. The loss sees the whole batch, however many devices share it."""
    batch_key, loss_key = jax.random.split(jax.random.fold_in(key, state.step))
    batch = devices.split(data.sample(batch_key, stage.batch))
    (value, metrics), grads = jax.value_and_grad(loss, has_aux=True)(state.model, batch, loss_key)
    updates, moments = stage.optimiser().update(grads, state.moments, state.model)
    point = stage.point(state.step)
    sums = jax.tree.map(lambda s, x: s.at[point].add(x), state.sums, metrics | {"loss": value})
    return Progress(optax.apply_updates(state.model, updates), moments, state.step + 1, sums), value


def update_repeatedly(
    stage: Stage, state: Progress, loss: Loss, data: Windows, key: jax.Array, step_count: jax.Array
) -> tuple[Progress, jax.Array]:
    """Takes `step_count` steps in one compiled loop. Returns the state and the total loss."""

    def take_step(_: jax.Array, carry: tuple[Progress, jax.Array]) -> tuple[Progress, jax.Array]:
        state, value = update(stage, carry[0], loss, data, key)
        return state, carry[1] + value

    return jax.lax.fori_loop(0, step_count, take_step, (state, jnp.zeros(())))


def _check(stage: Stage, loss: jax.Array) -> None:
    if not math.isfinite(loss):
        raise InputError(
            f"The {stage.name} loss is no longer finite. Look for extreme values with "
            "`imwm inspect`, or train with another --seed."
        )
