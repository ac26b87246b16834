"""How a latent is centred and scaled, which decides what a distance to the goal means."""

import jax
import jax.numpy as jnp
import numpy as np
from absl import logging

from imwm_jax.core.errors import InputError
from imwm_jax.data import statistics
from imwm_jax.runtime.corpus import Corpus

MIN_SPREAD = 1e-4
FLEETING = 0.1  # The least weight of a number of state.


def scaling(encoded: np.ndarray, corpus: Corpus) -> tuple[jax.Array, jax.Array]:
    """Returns the centre [D] of latents, and their typical distance from it as `Encoder.scale`."""
    config, centre = corpus.config, encoded.mean(axis=0, dtype=np.float64)
    of_frames, of_state = np.split(encoded.var(axis=0, dtype=np.float64), [config.frame_latents])
    spread = np.sqrt(of_frames.mean()) if len(of_frames) else np.sqrt(of_state.max()) > 0
    if not spread > MIN_SPREAD:
        raise InputError(
            "The encoder collapsed: all observations get the same latent. Check that they show "
            "motion, or train with another --seed or --encoder."
        )
    if config.state_size:
        # One that has changed after a block, such as a speed, should count little in a goal.
        lengths, state = corpus.dataset.lengths[corpus.train], encoded[:, len(of_frames) :]
        episode, lag = np.repeat(np.arange(len(lengths)), lengths), config.block
        moves = (state[lag:] - state[:-lag])[episode[lag:] == episode[:-lag]]
        lasting = np.maximum(1 - np.mean(moves**2, axis=0) / (2 * of_state + 1e-30), FLEETING)
        # An infinite scale maps every value to 0, also one that the data never showed.
        is_idle = _find_idle_dimensions(state, centre[len(of_frames) :], np.sqrt(of_state), corpus)
        scales = np.where(is_idle, np.inf, np.sqrt(of_state) / lasting)
        spread = np.r_[np.full(len(of_frames), spread), scales]
    return jnp.float32(centre), jnp.float32(spread)


def _find_idle_dimensions(
    states: np.ndarray, mean: np.ndarray, std: np.ndarray, corpus: Corpus
) -> np.ndarray:
    """Returns [S], true where training `states` [rows, S] hold only a constant and sensor noise."""
    dataset, config = corpus.dataset, corpus.config
    is_constant = statistics.is_constant(mean, std)
    is_idle = is_constant | statistics.is_noise(states, dataset.actions[dataset.rows(corpus.train)])
    if is_idle.all() and not config.frame_latents:  # There is no signal to protect from the noise.
        is_idle = is_constant
    lengths = dataset.lengths[corpus.train]
    firsts = np.cumsum(lengths) - lengths
    is_static = (np.maximum.reduceat(states, firsts) == states[firsts]).all(axis=0)
    is_static &= (np.minimum.reduceat(states, firsts) == states[firsts]).all(axis=0)
    for index, name in enumerate(dataset.state_names):
        if is_idle[index]:
            logging.warning("%s: ignoring %s, which has no real variance.", dataset.name, name)
        elif is_static[index]:
            message = "%s: %s, changes only between episodes. Omit it if it is a goal."
            logging.warning(message, dataset.name, name)
    return is_idle
