"""What a solver learns about a population."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp

from imwm_jax.core.trees import Node


class Scores(Node):
    """Scores of N candidates.

    Attributes:
        cost: [N], lower is better.
        violation: [N], where above 0 forbids the candidate; None without a constraint.
        vetoes: [N] for each named veto, of which `violation` is made; None without any.
    """

    cost: jax.Array
    violation: jax.Array | None = None
    vetoes: Mapping[str, jax.Array] | None = None

    def badness(self) -> tuple[jax.Array, jax.Array]:
        """Returns the violation (0 if allowed) and the cost; both infinite if one is unknown."""
        violation = jnp.zeros_like(self.cost) if self.violation is None else self.violation
        known = jnp.isfinite(self.cost) & ~jnp.isnan(violation)
        return (
            jnp.where(known, jnp.maximum(violation, 0.0), jnp.inf),
            jnp.where(known, self.cost, jnp.inf),
        )

    def best(self, count: int) -> jax.Array:
        """Returns the indices of the best, by violation and then cost. Ties go to the earlier."""
        violation, cost = self.badness()
        if self.violation is None:
            return jax.lax.top_k(-cost, count)[1]  # Much quicker than a sort.
        return jnp.lexsort((cost, violation))[:count]
