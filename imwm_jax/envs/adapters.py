"""Brax and MuJoCo Playground environments as simulators. The two share one interface."""

import contextlib
import io
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from imwm_jax.core.devices import exact
from imwm_jax.core.errors import InputError, check_count, lookup, optional
from imwm_jax.core.trees import Node, PyTree, static
from imwm_jax.envs.base import Simulator, Timestep
from imwm_jax.render.scene import Scene


class AdaptedState(Node):
    inner: PyTree  # The environment's own state.
    steps: jax.Array


class Adapted(Simulator):
    """Holds each action in [-1, 1] for `repeat` of the environment's steps, and sums rewards."""

    env: Any = static()
    repeat: int = static()
    max_steps: int = static()
    scene: Scene | None = None

    @property
    def low(self) -> jax.Array:
        return -self.high

    @property
    def high(self) -> jax.Array:
        return jnp.ones(self.env.action_size)

    @jax.jit
    @exact
    def reset(self, key: jax.Array) -> tuple[AdaptedState, Timestep]:
        return AdaptedState(self.env.reset(key), jnp.int32(0)), Timestep.first()

    @jax.jit  # This also copies the dictionaries that an environment changes in place.
    @exact
    def step(
        self, key: jax.Array, state: AdaptedState, action: jax.Array
    ) -> tuple[AdaptedState, Timestep]:
        def hold(carry: tuple, _: None) -> tuple[tuple, jax.Array]:
            inner, ended = self.env.step(carry[0], self._clipped(action)), carry[1]
            return (inner, ended | (inner.done > 0)), jnp.where(ended, 0, inner.reward)

        (inner, ended), rewards = jax.lax.scan(hold, (state.inner, False), length=self.repeat)
        steps = state.steps + 1
        return AdaptedState(inner, steps), Timestep.after(
            rewards.sum(), ended, self.max_steps - steps
        )

    def to_vector(self, state: AdaptedState) -> jax.Array:
        seen = state.inner.obs
        return seen["state"] if isinstance(seen, Mapping) else seen

    @jax.jit(static_argnames="size")
    def render(self, state: AdaptedState, size: int = 64) -> jax.Array:
        """Returns uint8 [size, size, 3]."""
        if self.scene is None:
            raise InputError("To draw, give from_brax or from_playground a camera of the model.")
        from imwm_jax.envs.physics import update_poses  # This loads MuJoCo.

        if hasattr(state.inner, "data"):
            model, data = self.env.mjx_model, state.inner.data
        else:
            model, data = self.env.sys, state.inner.pipeline_state
        return self.scene.draw(update_poses(model, data), size)


def from_brax(
    env: Any, *, repeat: int | None = None, max_steps: int = 1000, camera: str | int | None = None
) -> Adapted:
    """Adapts a Brax environment, or the one of this name on the backend "mjx".

    Args:
        env: with no wrappers, which would batch it or reset it in the middle of a plan.
        repeat: the environment's steps in one of ours; by default its `action_repeat`, or 1.
        max_steps: the environment's steps until an episode is truncated.
        camera: the one that `render` draws from.
    """
    if isinstance(env, str):
        with contextlib.redirect_stdout(io.StringIO()):  # MJX's notice about Warp.
            from brax import envs
        lookup("Brax environment", env, envs._envs)
        try:
            env = envs.get_environment(env, backend="mjx")
        except (ValueError, NotImplementedError) as error:
            raise InputError(
                f"Brax cannot build {env!r} on the backend 'mjx' ({error}), and its other backends "
                "do not run beside MuJoCo 4.2. Give the model's MJCF file to from_mjcf."
            ) from error
    if getattr(env, "unwrapped", None) is not env:
        raise InputError(
            f"Expected a Brax or Playground environment with no wrappers, got {type(env).__name__}."
            " Give its `unwrapped`."
        )
    if (backend := getattr(env, "backend", None)) in ("generalized", "positional", "spring"):
        raise InputError(
            f"Brax's backend {backend!r} does not run beside MuJoCo 4.2. Make the environment "
            "with backend='mjx'."
        )
    if repeat is None:
        repeat = getattr(env, "_config", {}).get("action_repeat", 1)
    repeat = check_count("repeat", repeat)
    adapted = Adapted(env, repeat, -(-check_count("max_steps", max_steps) // repeat))
    if camera is None:
        return adapted
    from imwm_jax.render.reading import make_scene  # This loads MuJoCo.

    holder: Any = getattr(env, "sys", env)  # Brax keeps the model in its system.
    return adapted.replace(scene=make_scene(holder.mj_model, camera))


def from_playground(
    env: Any,
    *,
    repeat: int | None = None,
    max_steps: int | None = None,
    camera: str | int | None = None,
) -> Adapted:
    """Adapts a MuJoCo Playground environment, or the one of this name on MJX's JAX backend.

    The arguments are those of `from_brax`. `max_steps` is by default the environment's own.
    """
    if isinstance(env, str):
        with contextlib.redirect_stdout(io.StringIO()):
            registry = optional("mujoco_playground", "playground").registry
        lookup("Playground environment", env, dict.fromkeys(registry.ALL_ENVS))
        env = registry.load(env, config_overrides={"impl": "jax"})
    if max_steps is None:
        max_steps = getattr(env, "_config", {}).get("episode_length", 1000)
    return from_brax(env, repeat=repeat, max_steps=max_steps, camera=camera)
