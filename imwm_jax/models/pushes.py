"""A learned model of one push at the first glass of a table."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from imwm_jax.core.ensemble import Ensemble
from imwm_jax.core.glasses_config import GlassesConfig
from imwm_jax.core.rewriting import vectorisable
from imwm_jax.core.trees import Node
from imwm_jax.envs import tableware
from imwm_jax.envs.tableware import BEHIND, KINDS, SLOTS, TOPPLE, Table
from imwm_jax.models.predictor import Metrics
from imwm_jax.nets.mlp import MLP

UNIT = 0.04  # Metres in which a network sees places and moves.
SIZES = np.array([[0.14, 0.075, 0.06], [0.03, 0.01, 0.008]], np.float32)  # Their mean and spread.
# Falls are rare. That a glass leans far is commoner, and teaches where they begin.
TILTS = np.array([TOPPLE, TOPPLE / 2], np.float32)
INPUTS = 2 + (len(KINDS) + 3) * SLOTS + 4 * (SLOTS - 1)


class Forecast(Node):
    """What a push is expected to do, if the jaw can come down.

    Attributes:
        before: the table.
        hindrance: above 0 if it cannot.
        graze: above 0 if it would then pass through the place of another glass.
        moves: [6, 2] of the glasses.
        logits: [2] that some glass tilts by more than each of `TILTS`.
        inputs: what the network saw.
    """

    before: Table
    hindrance: jax.Array
    graze: jax.Array
    moves: jax.Array
    logits: jax.Array
    inputs: jax.Array


class PushModel(nnx.Module):
    """Works in the frame of the push, mirrored so that the jaw is never right of the centre."""

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.net = MLP([INPUTS, width, width, width, 2 * SLOTS + len(TILTS)], rngs)

    def __call__(self, table: Table, actions: jax.Array) -> Forecast:
        """Predicts the one push in `actions` [1, 3]."""
        push = actions[0]
        inputs, ranks = vectorisable(_inputs, table, push)
        outputs = self.net(inputs)
        moves = vectorisable(_moves, outputs[: 2 * SLOTS].reshape(SLOTS, 2), ranks, push)
        moves = jnp.where(table.present[:, None], moves, 0.0)
        # Geometry is the same for all members, and here it is computed once for all of them.
        hindrance = vectorisable(tableware.hindrance, table, 0, push)
        graze = vectorisable(tableware.graze, table, 0, push)
        return Forecast(table, hindrance, graze, moves, outputs[2 * SLOTS :], inputs)


def initial(config: GlassesConfig, key: jax.Array) -> Ensemble:
    build = jax.vmap(lambda key: PushModel(config.member_width, nnx.Rngs(key)))
    return Ensemble(jax.jit(build)(jax.random.split(key, config.members)))


def _mirror(push: jax.Array) -> jax.Array:
    return jnp.stack([1.0, jnp.where(push[1] < 0, -1.0, 1.0)])


def _inputs(table: Table, push: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the inputs, and the neighbours' ranks [5] in them: the nearest to the path first."""
    places = tableware.turned(table.centres[1:] - table.centres[0], -push[0]) * _mirror(push)
    beyond = places[:, 0] - jnp.clip(places[:, 0], -BEHIND, push[2])
    gaps = jnp.sqrt(beyond**2 + places[:, 1] ** 2) - table.radii[1:] - table.radii[0]
    gaps = jnp.where(table.present[1:], gaps, 1.0)
    earlier = np.tri(SLOTS - 1, k=-1, dtype=bool)
    ranks = jnp.where(earlier, gaps <= gaps[:, None], gaps < gaps[:, None]).sum(axis=1)

    glasses = jnp.hstack(
        [jax.nn.one_hot(table.kinds, len(KINDS)), (table.sizes - SIZES[0]) / SIZES[1]]
    )
    near = jnp.stack([gaps / UNIT, jnp.clip(1 - gaps / 0.005, 0, 2)], -1)
    # A glass fades out with its distance from the path, so that one far away is as good as none.
    weights = jnp.clip((0.07 - gaps) / 0.05, 0, 1)[:, None]
    others = weights * jnp.hstack([places / UNIT / 2, near, glasses[1:]])
    ranked = jnp.where(ranks[:, None] == np.arange(SLOTS - 1)[:, None, None], others, 0).sum(axis=1)
    own = jnp.stack([abs(push[1]) * 5 - 1.75, push[2] / UNIT * 1.5 - 2])
    return jnp.concatenate([own, glasses[0], ranked.ravel()]), ranks


def _moves(ranked: jax.Array, ranks: jax.Array, push: jax.Array) -> jax.Array:
    """Undoes the ranking and the frame."""
    places = jnp.append(0, ranks + 1)[:, None, None] == np.arange(SLOTS)[:, None]
    return tableware.turned(
        jnp.where(places, ranked, 0).sum(axis=1) * UNIT * _mirror(push), push[0]
    )


def aimed(table: Table, glass: jax.Array | int) -> Table:
    """Returns `table` with `glass` in the first slot."""
    return jax.tree.map(lambda x: jnp.roll(x, -glass, axis=0), table)


def forecasts(model: PushModel, rows: dict[str, jax.Array]) -> Forecast:
    """Predicts recorded pushes."""
    tables = Table(rows["centres"], rows["sizes"], rows["kinds"], rows["present"])
    return jax.vmap(lambda table, push: model(table, push[None]))(tables, rows["push"])


def push_loss(
    model: PushModel, batch: dict[str, jax.Array], key: jax.Array
) -> tuple[jax.Array, Metrics]:
    forecast, events = forecasts(model, batch), batch["tilt"][:, None] > TILTS
    # Distances, not squares: whether a glass is just touched or just missed is beyond knowing.
    errors = jnp.sqrt(jnp.sum((forecast.moves - batch["moves"]) ** 2, axis=-1) + 1e-7)
    error = jnp.mean(errors.sum(axis=1, where=batch["present"]) * ~events[:, 0])
    surprise = optax.sigmoid_binary_cross_entropy(forecast.logits, events).mean(axis=0)
    return error / UNIT + surprise.sum(), {"error": error, "topple": surprise[0]}
