"""Trains Push-T's diffusion model again, on states that are rotated and shifted as in ID-WM.

python -m experiments.augment --data=FILE.h5 --base=STATE --out=AUGMENTED
"""

import numpy as np
from absl import app, flags, logging

import imwm_jax as iw
from imwm_jax.envs.push_t import MIDDLE

DATA = flags.DEFINE_string("data", None, "Push-T's demonstrations.", required=True)
BASE = flags.DEFINE_string("base", None, "The checkpoint trained on their states.", required=True)
OUT = flags.DEFINE_string("out", None, "The folder to write to.", required=True)
COPIES = 2
MARGIN = 30.0  # A moved episode keeps this far from the table's edge.


def moved(states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> tuple:
    """Rotates three episodes in ten, and shifts three with a small rotation."""
    kind = rng.choice(["same", "rotated", "shifted"], p=[0.4, 0.3, 0.3])
    angle = rng.uniform(-1, 1) * {"same": 0.0, "rotated": np.pi, "shifted": 0.2}[kind]
    shift = rng.uniform(-60, 60, 2) * (kind == "shifted")
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    places = (states[:, :4].reshape(-1, 2) - MIDDLE) @ turn + shift
    if np.abs(places).max() > MIDDLE - MARGIN:
        return states, actions
    parts = [MIDDLE + places.reshape(-1, 4), (states[:, 4:5] + angle) % (2 * np.pi)]
    return np.hstack([*parts, states[:, 5:] @ turn]), actions @ turn


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    data, base = iw.load_dataset(DATA.value, ["state"]), iw.load(BASE.value)
    rng, rows = np.random.default_rng(0), np.split(np.arange(len(data.states)), data.firsts[1:])
    episodes = [moved(data.states[x], data.actions[x], rng) for x in COPIES * rows]
    states, actions = zip(*episodes, strict=True)
    settings = base.record["settings"] | {"intuition_steps": 0, "proposal_steps": 0}
    iw.train(iw.make_dataset(actions=actions, state=states), OUT.value, base=base, **settings)


if __name__ == "__main__":
    app.run(main)
