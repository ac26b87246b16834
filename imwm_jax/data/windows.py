"""Training windows, cut on the device from episodes that lie end to end."""

import jax
import jax.numpy as jnp
import numpy as np

from imwm_jax.core.context import Context
from imwm_jax.core.trees import Node, static


class Window(Node):
    """A stretch of one episode.

    Attributes:
        context: the start, and what came before it.
        blocks: [H, block * A] z-scored actions from the start on.
        future: [H, ...] the observation after each block.
        later: an observation from the overtime after the horizon, if the episode lasts.
        wait: the blocks from the start to that.
        length: the blocks of the horizon that the episode holds. The rest is padding.
    """

    context: Context
    blocks: jax.Array
    future: jax.Array
    later: jax.Array
    wait: jax.Array
    length: jax.Array

    @property
    def observations(self) -> jax.Array:
        """[H + 1, ...] the start and the future."""
        return jnp.concatenate([self.context.now[None], self.future])


class Windows(Node):
    """Every window of a set of episodes.

    Attributes:
        observations: [rows, ...] frames or latents.
        actions: [rows, A] z-scores of the action taken from each row.
        starts: [windows] the rows at which windows start.
        firsts: [windows] the first row of each start's episode.
        lasts: [windows] its last row.
    """

    observations: jax.Array
    actions: jax.Array
    starts: jax.Array
    firsts: jax.Array
    lasts: jax.Array
    history: int = static()
    block: int = static()
    horizon: int = static()
    overtime: int = static(default=0)

    def cut(self, row: jax.Array, first: jax.Array, last: jax.Array | None = None) -> Window:
        """Returns the window that starts at `row`, using only the rows from `first` to `last`."""
        rows = row + jnp.arange((1 - self.history) * self.block, self.horizon * self.block + 1)
        last = rows[-1] if last is None else last
        known = jnp.clip(rows, first, last)
        seen = self.observations[known[:: self.block]]
        is_taken = (rows[:-1] >= first) & (rows[:-1] < last)
        actions = jnp.where(is_taken[:, None], self.actions[known[:-1]], 0.0)
        blocks = actions.reshape(len(seen) - 1, -1)
        context = Context(seen[: self.history], blocks[: self.history - 1])
        future, length = seen[self.history :], jnp.minimum((last - row) // self.block, self.horizon)
        return Window(
            context, blocks[self.history - 1 :], future, future[length - 1], length, length
        )

    def sample(self, key: jax.Array, count: int, forget: float = 0.15) -> Window:
        """Draws windows. The share `forget` lose their past, as a controller does at a reset."""
        pick_key, forget_key, later_key = jax.random.split(key, 3)
        picks = jax.random.randint(pick_key, (count,), 0, len(self.starts))
        rows = self.starts[picks]
        fresh = jax.random.bernoulli(forget_key, forget, (count,))
        drawn = jax.vmap(self.cut)(
            rows, jnp.where(fresh, rows, self.firsts[picks]), self.lasts[picks]
        )
        wait = self.horizon + jax.random.randint(later_key, (count,), 1, self.overtime + 1)
        most = jnp.minimum((self.lasts[picks] - rows) // self.block, self.horizon + self.overtime)
        wait = jnp.minimum(wait, most)
        return drawn.replace(later=self.observations[rows + wait * self.block], wait=wait)


def windows(
    observations: np.ndarray,
    actions: np.ndarray,
    lengths: np.ndarray,
    history: int,
    block: int,
    horizon: int,
) -> Windows:
    """Indexes episodes of `lengths` rows. No window crosses a reset or uses a last row's action."""
    indices = index_windows(lengths, horizon * block)
    arrays = jax.device_put((observations, actions, *indices))
    return Windows(*arrays, history=history, block=block, horizon=horizon)  # type: ignore[misc]


def index_windows(
    lengths: np.ndarray, min_steps: int | np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns `starts`, `firsts` and `lasts` of the rows with `min_steps` [episodes] after them."""
    firsts = np.repeat(np.cumsum(lengths) - lengths, lengths)
    lasts = np.repeat(np.cumsum(lengths) - 1, lengths)
    row_min_steps = np.repeat(np.broadcast_to(min_steps, np.shape(lengths)), lengths)
    starts = np.flatnonzero(lasts - np.arange(len(lasts)) >= row_min_steps)
    return starts, firsts[starts], lasts[starts]
