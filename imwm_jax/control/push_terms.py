"""What a forecast of a push is judged by."""

import jax
import jax.numpy as jnp

from imwm_jax.control.pushers import missing_room
from imwm_jax.envs import tableware
from imwm_jax.envs.tableware import SLOTS, Table
from imwm_jax.models.pushes import Forecast

TRAVEL = 0.1  # The cost of a metre of it, in metres of missing room.


def jitter(key: jax.Array, table: Table) -> Table:
    return tableware.blurred(table, jax.random.normal(key, (SLOTS, 3)))


def cost(forecast: Forecast, actions: jax.Array, goal: None) -> jax.Array:
    moves = jnp.where(forecast.hindrance > 0, 0.0, forecast.moves)
    after = forecast.before.replace(centres=forecast.before.centres + moves)
    return missing_room(after) + TRAVEL * actions[0, 2]


def topple(forecast: Forecast, actions: jax.Array, goal: None) -> jax.Array:
    return jax.nn.sigmoid(forecast.logits[0])


def leaning(forecast: Forecast, actions: jax.Array, goal: None) -> jax.Array:
    return jax.nn.sigmoid(forecast.logits[1])


def graze(forecast: Forecast, actions: jax.Array, goal: None) -> jax.Array:
    """The jaw's edge brushing a neighbour is rare in the data, and all members overlook it."""
    return forecast.graze


def zone(forecast: Forecast, actions: jax.Array, goal: None) -> jax.Array:
    """No glass comes within 5 mm of the edge, or goes on outwards if it is there already."""
    table = forecast.before
    most = jnp.maximum(tableware.outside(table.centres) + 0.002, -0.005)
    return jnp.where(table.present, tableware.outside(table.centres + forecast.moves) - most, -1.0)


def jaw(forecast: Forecast, actions: jax.Array, goal: None) -> jax.Array:
    return forecast.hindrance
