"""The settings of TD-MPC2, and its tasks. Nothing here imports JAX."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from imwm_jax.core.config import check_ranges, setting
from imwm_jax.core.errors import InputError, check_count, lookup

# Playground's names for tasks of the DeepMind Control Suite.
TASKS = {
    "cartpole_swingup": "CartpoleSwingup",
    "acrobot_swingup": "AcrobotSwingup",
    "cheetah_run": "CheetahRun",
    "walker_run": "WalkerRun",
    "hopper_hop": "HopperHop",
    "cup_catch": "BallInCup",
    "finger_spin": "FingerSpin",
}
REPEAT = 2  # Simulator steps for which these tasks hold an action.
GATES = dict.fromkeys(["always", "never", "on_at", "off_at", "probe"])
GROUP = 8  # Numbers of a latent that share a softmax.


@dataclasses.dataclass(frozen=True)
class RewardConfig:
    """The defaults are the size for a CPU. A step is one action in one environment."""

    steps: int = setting(100_000, "actions to train for, in all environments together", 2**30)
    envs: int = setting(4, "environments that run side by side", 4096)
    warmup: int = setting(2500, "steps of random actions before the first update")
    update_every: int = setting(2, "steps for each update")
    batch: int = setting(128, "clips in an update", 2**16, least=2)
    replay: int = setting(1_000_000, "the most steps that the replay keeps")
    learning_rate: float = setting(3e-3, "of Adam", 1, least=0)
    consistency: float = setting(20.0, "weight of the latent consistency loss", least=0)
    polyak: float = setting(0.03, "how far the target critics follow in an update", 1, least=0)
    trace: float = setting(1.0, "how much a value target follows its clip's rewards", 1, least=0)
    gate: str = setting("always", "when to plan: always, never, on_at, off_at or probe")
    gate_step: int = setting(0, "the step at which on_at and off_at switch", 2**30, least=0)
    gate_ratio: float = setting(0.25, "probe: the least gain / error to plan at", least=0)
    eval_every: int = setting(0, "steps between evaluations in training; 0 for none", least=0)
    image_size: int = setting(64, "frames are resized to this many pixels a side", 512, least=16)
    latent_size: int = setting(32, "numbers in a latent, a multiple of 8", 4096)
    width: int = setting(64, "hidden units", 4096)
    encoder_width: int = setting(64, "hidden units of the encoder", 4096)
    critics: int = setting(2, "Q heads", 16, least=2)
    bins: int = setting(51, "of a reward or a value", 1001, least=3)
    horizon: int = setting(3, "steps in a plan", 100, least=2)
    samples: int = setting(96, "candidates a round", 2**16)
    policy_samples: int = setting(8, "those among them that the policy proposes", 2**16)
    elites: int = setting(12, "the best candidates, which are weighed", 2**16)
    iterations: int = setting(3, "rounds of the search", 100)

    def check(self) -> None:
        check_ranges(self)
        lookup("gate", self.gate, GATES)
        if (self.gate in ("on_at", "off_at")) != (self.gate_step > 0):
            raise InputError("gate_step goes with the gates on_at and off_at, which need it.")
        check_count("With these policy_samples, samples", self.samples, self.policy_samples + 3)
        check_count(f"With {self.samples} samples, elites", self.elites, most=self.samples - 1)
        check_count(f"With {self.envs} envs, warmup", self.warmup, least=self.envs)
        check_count(f"With a warmup of {self.warmup}, steps", self.steps, least=self.warmup + 1)
        check_count("With this warmup, replay", self.replay, least=self.warmup)
        check_count(f"With {self.steps} steps, gate_step", self.gate_step, 0, self.steps - 1)
        for name, unit in [("latent_size", GROUP), ("image_size", 16), ("steps", self.envs)]:
            if (value := getattr(self, name)) % unit:
                raise InputError(f"{name} must be a multiple of {unit}, got {value}.")


_PUBLISHED: dict[str, Any] = {
    "samples": 512,
    "policy_samples": 24,
    "elites": 64,
    "iterations": 6,
    "bins": 101,
}
_PUBLISHED |= {"steps": 400_000, "update_every": 1, "batch": 256, "encoder_width": 256}
_PUBLISHED |= {"learning_rate": 3e-4, "polyak": 0.01, "trace": 0.0}
SIZES: dict[str, dict[str, Any]] = {
    "small": {},
    "1m": {**_PUBLISHED, "latent_size": 128, "width": 384},
    "5m": {**_PUBLISHED, "latent_size": 512, "width": 512, "critics": 5},
}
# Only what differs from the defaults, at the small size.
SMALL: dict[str, dict[str, Any]] = {"cartpole_swingup": {"steps": 50_000}}
SETTINGS = {field.name: field for field in dataclasses.fields(RewardConfig)}


def recipe(task: str | None, size: str, given: Mapping[str, Any]) -> RewardConfig:
    """Returns the checked settings for `task` at `size`, with those `given` in place of its own."""
    for name in given:
        lookup("setting", name, SETTINGS)
    config = RewardConfig(**{**(lookup("size", size, SIZES) or SMALL.get(task or "", {})), **given})
    config.check()
    return config
