"""Rolls out a user's step function."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from imwm_jax.core.errors import InputError
from imwm_jax.core.trees import Node, PyTree, concatenate, static, take

Step = Callable[[PyTree, jax.Array], PyTree]
SHORT = 4  # A vector up to this long is carried number by number, which vectorises over candidates.


class StepRollout(Node):
    """Applies a step function to each action or block, and stacks the states after each.

    Attributes:
        step: (state, action [A] or block [block, A]) -> state.
        block: actions in one call of `step`.
        precision: of the matmuls in `step`, unless JAX's default is set or `step` specifies one.
            With None, a GPU rounds their inputs to 10 bits, and physics drifts.
    """

    step: Step
    block: int = static()
    precision: str | None = static(default="highest")

    def __call__(self, start: PyTree, actions: jax.Array) -> PyTree:
        if self.block > 1:
            actions = actions.reshape(-1, self.block, actions.shape[-1])
        precision = jax.config.values["jax_default_matmul_precision"] or self.precision
        with jax.default_matmul_precision(precision):
            return self._scan_steps(start, actions)

    def advance(self, start: PyTree, actions: jax.Array) -> PyTree:
        return take(self(start, actions), -1)

    def _scan_steps(self, start: PyTree, actions: jax.Array) -> PyTree:
        if not self._preserves_dtypes(start, actions[0]):
            # A scan needs constant dtypes, so the step that changes them runs before it.
            state = self.step(start, actions[0])
            first = jax.tree.map(lambda x: jnp.asarray(x)[None], state)
            if len(actions) == 1:
                return first
            return concatenate([first, self._scan_steps(state, actions[1:])])

        # The loop emits the state before each step, or XLA would compute the step twice.
        def advance(state: PyTree, action: PyTree) -> tuple[PyTree, PyTree]:
            return _apart(self.step(*_joined((state, action), like=(start, actions[0])))), state

        last, before = jax.lax.scan(advance, _apart(start), jax.vmap(_apart)(actions))
        after = jax.tree.map(lambda xs, x: jnp.concatenate([xs[1:], x[None]]), before, last)
        return jax.vmap(lambda state: _joined(state, like=start))(after)

    def _preserves_dtypes(self, start: PyTree, action: jax.Array) -> bool:
        """Also checks that the step preserves the state's structure and shapes."""
        after = jax.eval_shape(lambda: self.step(start, action))
        shapes = [jax.tree.map(jnp.shape, tree) for tree in (start, after)]
        if jax.tree.flatten(shapes[0]) != jax.tree.flatten(shapes[1]):
            raise InputError(
                f"step must return a state shaped like the one it takes, but it maps shape "
                f"{shapes[0]} and an action of shape {action.shape} to {shapes[1]}."
            )
        return jax.tree.all(jax.tree.map(lambda x, y: jnp.result_type(x) == y.dtype, start, after))


def _apart(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: tuple(x) if jnp.ndim(x) == 1 and 0 < len(x) <= SHORT else x, tree)


def _joined(parts: PyTree, like: PyTree) -> PyTree:
    return jax.tree.map(lambda _, x: jnp.stack(x) if isinstance(x, tuple) else x, like, parts)
