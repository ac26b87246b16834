"""An agent as programs that need only JAX to run."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from imwm_jax import methods
from imwm_jax.api.agent import Agent, for_goals
from imwm_jax.core import keys
from imwm_jax.core.errors import check_count
from imwm_jax.core.files import staged, write_json
from imwm_jax.core.frames import MAX_FRAME_SIDE
from imwm_jax.runtime import folders

PLATFORMS = ["cpu", "cuda", "tpu"]
OUTPUTS = ["plan.jaxexport", "step.jaxexport", "export.json"]


@jax.enable_x64(False)
def export(
    agent: Agent,
    out: str | Path,
    *,
    planner: str = "fast",
    height: int | None = None,
    width: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Writes two `jax.export` programs with the weights inside, and export.json.

    plan.jaxexport is (observation, goal) -> (actions [T, A], feasible). step.jaxexport is
    (memory, clock, observation, goal) -> (memory, action [A], feasible); clock 0 starts an episode.

    Args:
        agent: the model.
        out: the folder to write to.
        planner: a name that `Agent.planner` takes.
        height: of the frames that the programs take; by default the model's own.
        width: likewise.
        seed: of the searches.
        overwrite: replace those files if they exist.
    """
    model, key, encoder = for_goals(agent).model, keys.stream(seed, "export"), agent.model.encoder
    model = model.replace(kernels="xla")  # The fused kernels run on only one kind of GPU.
    search = methods.one_level(model, planner).planner
    controller = methods.controller(model, planner)
    encoder = encoder.replace(aspect_ratios=())  # `height` and `width` state the camera's shape.
    sides = [
        agent.image_size if side is None else check_count(name, side, most=MAX_FRAME_SIDE)
        for name, side in [("height", height), ("width", width)]
    ]
    shapes = {
        "pixels": jax.ShapeDtypeStruct((*sides, 3), jnp.uint8),
        "state": jax.ShapeDtypeStruct((encoder.state_size,), jnp.float32),
    }
    shapes = {name: shapes[name] for name in encoder.observed}
    seen = shapes if len(shapes) > 1 else shapes[encoder.observed[0]]
    with folders.reserve(out, OUTPUTS, overwrite) as folder:
        assert folder is not None

        def plan(observation: Any, goal: Any) -> tuple[jax.Array, jax.Array]:
            found = search(key, encoder(observation), encoder(goal))
            return found.actions, found.feasible

        # The memory is one vector, so that the caller needs none of our types.
        latent = jnp.zeros(model.config.latent_size)
        memory, unravel = ravel_pytree((controller.init(latent), latent))

        def step(memory: jax.Array, clock: jax.Array, observation: Any, goal: Any) -> tuple:
            features = encoder(observation)
            state, target = jax.lax.cond(
                clock == 0,
                lambda: (controller.init(features), encoder(goal)),
                lambda: unravel(memory),
            )
            state, action = controller.step(
                jax.random.fold_in(key, clock), state, features, target, clock
            )
            return ravel_pytree((state, target))[0], action, state.inner.feasible

        programs = {
            "plan": _serialised(plan, seen, seen),
            "step": _serialised(step, memory, jnp.int32(0), seen, seen),
        }
        for name, content in programs.items():
            with staged(folder / f"{name}.jaxexport") as draft:
                draft.write_bytes(content)
        description = {
            "task": agent.record.get("task"),
            "planner": planner,
            "observation": {name: list(x.shape) for name, x in shapes.items()},
            "action_size": model.space.size,
            "memory_size": memory.size,
            "platforms": PLATFORMS,
            "jax": jax.__version__,
        }
        write_json(folder / "export.json", description)


def _serialised(function: Any, *arguments: Any) -> bytearray:
    # Tracebacks would put the paths of this machine's files into the program.
    limit = jax.config.values["jax_traceback_in_locations_limit"]
    jax.config.update("jax_traceback_in_locations_limit", 0)
    try:
        return jax.export.export(jax.jit(function), platforms=PLATFORMS)(*arguments).serialize()
    finally:
        jax.config.update("jax_traceback_in_locations_limit", limit)
