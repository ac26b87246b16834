"""A diffusion model of the latent one plan ahead, with no actions, and its one-step student.

Deterministic DDIM makes the model a function of its starting noise, so noise can be searched like
an action (ID-WM, arXiv 2610.42146).
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from imwm_jax.core.config import ModelConfig
from imwm_jax.core.trees import Node, static
from imwm_jax.data.windows import Window
from imwm_jax.models.predictor import Metrics
from imwm_jax.nets.mlp import GatedMLP, waves

DDIM_STEPS = 16
JITTER = 0.08
WIDER = 1.4  # Of the noise that the student learns from. A search favours the tails.


class Diffusion(Node):
    """Both networks model the change of the latent, in units of `spread` [D].

    At the angle t from 0 to pi / 2, a noised change is cos(t) change + sin(t) noise. The denoiser
    gives its derivative by t, from which both parts follow. `weights` [D] are from `inertia`.
    """

    denoiser: GatedMLP
    student: GatedMLP
    spread: jax.Array
    weights: jax.Array
    waves: int = static()

    @classmethod
    def initial(cls, config: ModelConfig, rngs: nnx.Rngs) -> "Diffusion":
        size, width = config.latent_size, config.diffusion_width
        inputs = 2 * size * (1 + config.waves)
        nets = GatedMLP(inputs + 2, width, size, rngs), GatedMLP(inputs, width, size, rngs)
        return cls(*nets, jnp.ones(size), jnp.ones(size), config.waves)

    @property
    def leap(self) -> jax.Array:
        """The typical length of a change."""
        return jnp.linalg.norm(self.spread)

    def slope(self, latent: jax.Array, noised: jax.Array, angle: jax.Array) -> jax.Array:
        time = jnp.stack([jnp.cos(angle), jnp.sin(angle)])
        return self.denoiser(jnp.concatenate([waves(latent, self.waves), noised, time]))

    def ddim(self, latent: jax.Array, noise: jax.Array) -> jax.Array:
        """Returns the later latent [D] that `noise` [D] stands for."""
        turn = np.pi / 2 / DDIM_STEPS

        def step(x: jax.Array, angle: jax.Array) -> tuple[jax.Array, None]:
            return np.cos(turn) * x - np.sin(turn) * self.slope(latent, x, angle), None

        angles = jnp.arange(DDIM_STEPS, 0, -1) * turn
        return latent + self.spread * jax.lax.scan(step, noise, angles)[0]

    def __call__(self, latent: jax.Array, noise: jax.Array) -> jax.Array:
        """Does what `ddim` does, in one pass of the student."""
        correction = self.student(jnp.concatenate([waves(latent, self.waves), noise]))
        return latent + self.spread * (noise + correction)


def inertia(moves: np.ndarray) -> np.ndarray:
    """Weighs each number of a latent by how often it stands still in `moves` [N, D] of one block.

    An object stays where it is left, and takes long to place. A hand is soon anywhere, so a plan
    that is drawn to its goal first would never go back for the object.
    """
    still = np.mean(np.abs(moves) <= 0.05 * np.sqrt(np.mean(moves**2, axis=0)), axis=0) ** 2 + 1e-6
    still = np.where(moves.any(axis=0), still, 1e-6)  # A constant must not set the others' weights.
    return np.clip(1.5 * still / still.max(), 0.1, 1.0)


def denoising_loss(
    model: Diffusion, net: GatedMLP, batch: Window, key: jax.Array
) -> tuple[jax.Array, Metrics]:
    noise_key, angle_key, jitter_key = jax.random.split(key, 3)
    now = _jittered(jitter_key, model, batch)
    change = (batch.future[:, -1] - now) / model.spread
    noise = jax.random.normal(noise_key, change.shape)
    angle = jax.random.uniform(angle_key, (len(now),), maxval=np.pi / 2)
    cos, sin = jnp.cos(angle)[:, None], jnp.sin(angle)[:, None]
    found = jax.vmap(model.replace(denoiser=net).slope)(now, cos * change + sin * noise, angle)
    return jnp.mean((found - (cos * noise - sin * change)) ** 2), {}


def distillation_loss(
    model: Diffusion, net: GatedMLP, batch: Window, key: jax.Array
) -> tuple[jax.Array, Metrics]:
    noise_key, jitter_key = jax.random.split(key)
    now = _jittered(jitter_key, model, batch)
    noise = WIDER * jax.random.normal(noise_key, now.shape)
    found, wanted = (jax.vmap(f)(now, noise) for f in (model.replace(student=net), model.ddim))
    return jnp.sqrt(jnp.mean(((found - wanted) / model.spread) ** 2, axis=1) + 1e-6).mean(), {}


def _jittered(key: jax.Array, model: Diffusion, batch: Window) -> jax.Array:
    """A chain of samples strays from the data. Seeing that, the model learns to lead it back."""
    now = batch.context.latents[:, -1]
    return now + JITTER * model.spread * jax.random.normal(key, now.shape)
