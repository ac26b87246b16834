"""A replay on the device, written for one environment."""

import jax
import jax.numpy as jnp

from imwm_jax.core.trees import Node


class Clip(Node):
    """T steps in a row.

    Attributes:
        seen: [T + 1, history, F] the last observations before each step, and after the last.
        actions: [T, A].
        rewards: [T].
        terminated: [T] by the task's own rule, and not by a time-out.
        real: [T] false for what lies past the episode's end or the newest step.
    """

    seen: jax.Array
    actions: jax.Array
    rewards: jax.Array
    terminated: jax.Array
    real: jax.Array


class Replay(Node):
    """A ring of observations, each with the step that led to it. An episode keeps its last one.

    Attributes:
        ages: steps since the reset. At 0, no step led to the row.
        count: rows written so far.
    """

    seen: jax.Array
    actions: jax.Array
    rewards: jax.Array
    terminated: jax.Array
    ages: jax.Array
    count: jax.Array

    @classmethod
    def empty(cls, like: jax.Array, action_size: int, rows: int) -> "Replay":
        """Returns a replay for observations `like` this one [F]."""
        return cls(
            seen=jnp.zeros((rows, len(like)), like.dtype),
            actions=jnp.zeros((rows, action_size), jnp.float32),
            rewards=jnp.zeros(rows, jnp.float32),
            terminated=jnp.zeros(rows, bool),
            ages=jnp.zeros(rows, jnp.int32),
            count=jnp.int32(0),
        )

    def add(
        self,
        action: jax.Array,
        reward: jax.Array,
        terminated: jax.Array,
        seen: jax.Array,
        wanted: jax.Array,
    ) -> "Replay":
        """Appends a step and what it led to, if that is `wanted`."""
        age = self.ages[(self.count - 1) % len(self.ages)] + 1
        step = {"actions": action, "rewards": reward, "terminated": terminated}
        return self._written(wanted, seen=seen, ages=age, **step)

    def begin(self, seen: jax.Array, wanted: jax.Array) -> "Replay":
        """Starts an episode, if that is `wanted`."""
        return self._written(wanted, seen=seen, ages=jnp.int32(0))

    def _written(self, wanted: jax.Array, **values: jax.Array) -> "Replay":
        row = jnp.where(wanted, self.count % len(self.ages), len(self.ages))
        columns = {name: getattr(self, name) for name in values}
        for name, column in columns.items():
            columns[name] = column.at[row].set(jnp.asarray(values[name], column.dtype), mode="drop")
        return self.replace(count=self.count + wanted, **columns)

    def sample(
        self, key: jax.Array, clips: int, steps: int, history: int, newest: int | None = None
    ) -> Clip:
        """From replays stacked along a first axis, draws `clips` among the `newest` rows."""
        envs, size = self.ages.shape
        which, where = jax.random.uniform(key, (2, clips, 1))
        env = jnp.int32(which * envs)
        count = self.count[env]
        # The ring's oldest rows have lost their history, and its newest has no step yet.
        span = jnp.minimum(count, min(size - history + 1, newest or size)) - 1
        rows = count - 2 - jnp.int32(where * span) + jnp.arange(steps + 1)
        ages, led = self.ages[env, rows % size], rows[:, 1:] % size
        past = rows[..., None] - jnp.minimum(jnp.arange(history)[::-1], ages[..., None])
        return Clip(
            seen=self.seen[env[..., None], past % size],
            actions=self.actions[env, led],
            rewards=self.rewards[env, led],
            terminated=self.terminated[env, led],
            real=(rows[:, 1:] < count) & (ages[:, 1:] == ages[:, :1] + jnp.arange(1, steps + 1)),
        )
