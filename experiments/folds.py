"""Far Door in five folds: waypoints against scalar objectives and a learned value.

Each fold's starts and goals come from episodes that its library, predictor and value never saw.

python -m experiments.folds --out=runs/experiments
"""

import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from absl import flags
from flax import nnx
from jax.tree_util import Partial
from matplotlib.figure import Figure

import imwm_jax as iw
from experiments import shared
from imwm_jax import methods
from imwm_jax.core import recipes, trees
from imwm_jax.data.windows import Window
from imwm_jax.envs.two_room import WALL_X
from imwm_jax.nets.mlp import MLP
from imwm_jax.planning.planner import PathTerm
from imwm_jax.runtime import figures, fit, latents, scoring
from imwm_jax.runtime.corpus import FOLDS, prepare
from imwm_jax.runtime.pairs import Pairs, rules_of

EPISODES = flags.DEFINE_integer("episodes", 40, "In each fold.", lower_bound=1)
LONGEST = 40  # Blocks between two frames whose time apart the value learns.


def time_apart(net: MLP, latent: jax.Array, goal: jax.Array) -> jax.Array:
    """The logarithm of 1 and the blocks that demonstrations take from `latent` to `goal`."""
    return net(jnp.concatenate([latent, goal - latent]))[0]


def value_loss(net: MLP, batch: Window, key: jax.Array) -> tuple[jax.Array, dict]:
    count, horizon = batch.future.shape[:2]
    early, late = jax.random.randint(key, (count,), 0, horizon + 1), jnp.arange(count) % 3 > 0
    near = jax.vmap(lambda window, i: window.observations[i])(batch, early)
    goals, blocks = jnp.where(late[:, None], batch.later, near), jnp.where(late, batch.wait, early)
    found = jax.vmap(time_apart, (None, 0, 0))(net, batch.context.latents[:, -1], goals)
    return jnp.mean((found - jnp.log1p(blocks)) ** 2), {}


def value_cost(net: MLP, path: jax.Array, actions: jax.Array, goal: jax.Array) -> jax.Array:
    return jax.vmap(time_apart, (None, 0, None))(net, path, goal).mean()


def one_fold(task: str, file: Path, fold: int) -> dict[str, Any]:
    folder, env = file.with_name(f"fold-{fold}"), iw.envs.make(task)
    agent = iw.train(
        file, folder, fold=fold, intuition_steps=1, proposal_steps=1
    )  # Neither is used.
    model, data = agent.model, iw.load_dataset(file)
    corpus, key = prepare(data, model.config, 0, fold), jax.random.key(fold)
    windows = corpus.windows(latents.encode(data, model.encoder, folder / "latents"), corpus.train)
    windows = windows.replace(overtime=LONGEST)
    net = MLP([2 * model.config.latent_size, 64, 64, 1], nnx.Rngs(key))
    stage = fit.Stage("value", 6000, 256, 3e-3)
    net = fit.fit(stage, net, value_loss, lambda _: windows, key, folder / "value")[0]

    # True states only choose and set the pairs.
    states, firsts = iw.load_dataset(file, ["state"]).states, data.firsts[corpus.held_out]
    ends = Pairs(states[firsts], states[firsts + data.lengths[corpus.held_out] - 1])
    apart = (ends.start[:, 0] < WALL_X) != (ends.goal[:, 0] < WALL_X)
    high = np.maximum(ends.start[:, 1], ends.goal[:, 1]) <= env.far_lowest
    far, near = (
        trees.take(ends, np.flatnonzero(x)[: EPISODES.value]) for x in (apart & high, ~apart)
    )

    search = agent.planner("world_model")
    costs = {name: iw.costs.Distance(name) for name in ("prefix", "running")}
    costs["value"] = Partial(value_cost, net)
    own = {
        name: iw.make_mpc(search.replace(terms={"distance": PathTerm(cost)}), model.config.block)
        for name, cost in costs.items()
    }
    names = ["noop", "random", "world_model", "segments", "waypoints"]
    players = {name: methods.controller(model, name) for name in names}
    players |= {name: methods.remembering(model, mpc) for name, mpc in own.items()}
    rules = rules_of(env, "long")
    rows = {name: shared.score(agent, name, x, far, rules) for name, x in players.items()}
    return rows | {"same_room": shared.score(agent, "", players["world_model"], near, rules)}


def measure(agent: iw.Agent) -> dict[str, Any]:
    task, file = agent.record["task"], Path(shared.OUT.value, "folds", "demonstrations.h5")
    if not file.exists():
        iw.collect(task, recipes.demonstrations(task), file, seed=shared.SEED.value)
    folds = [
        shared.remembered(
            agent, f"fold{i}-{EPISODES.value}", functools.partial(one_fold, task, file, i)
        )
        for i in range(1, FOLDS + 1)
    ]
    outcomes = {name: "".join(fold[name]["outcomes"] for fold in folds) for name in folds[0]}
    return {
        name: scoring.rate(np.array(list(digits)) == "1")
        | {"by_fold": [fold[name]["success"] for fold in folds], "outcomes": digits}
        for name, digits in outcomes.items()
    }


def report(tasks: dict[str, Any]) -> tuple[dict[str, Any], Figure]:
    return {"tasks": tasks}, figures.success_bars(tasks)


if __name__ == "__main__":
    flags.adopt_module_key_flags(shared)  # Lists them in --help.
    shared.launch(measure, report, ["far_door"])
