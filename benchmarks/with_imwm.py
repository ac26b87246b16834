"""The cases in imwm_jax."""

import functools
import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.tree_util import Partial
from safetensors.numpy import load_file, save_file

import imwm_jax as iw
from benchmarks import inputs
from benchmarks.cases import Case, Contender, Setting
from imwm_jax.core import devices
from imwm_jax.core.actions import action_space
from imwm_jax.core.trees import stepper
from imwm_jax.data.windows import windows
from imwm_jax.models.lewm import CPU_STEPS_PER_CALL, Joint, lewm_loss
from imwm_jax.runtime import fit, lewm_weights, store

# Bounds that no draw reaches, because stable-worldmodel's solvers have none.
SPACE = {"action_mean": [0, 0], "action_std": [1, 1], "low": [-99, -99], "high": [99, 99]}
toy_step = functools.partial(inputs.toy_step, jnp)


def build(case: Case, setting: Setting, folder: Path) -> Contender:
    if case.solver == "train":
        return _training(case, setting, iw.load_lewm(folder / case.model, **SPACE))
    planner, key = _planner(case, setting, folder), jax.random.key(0)
    planner = planner.sharded() if setting.sharded else planner
    starts, goals = inputs.problems(case)
    key, starts, goals, start, goal = devices.copied((key, starts, goals, starts[0], goals[0]))

    def solve() -> jax.Array:
        if case.problems == 1:
            return planner(key, start, goal).actions
        return planner.batch(key, starts, goals).actions

    return Contender(
        run=lambda: np.asarray(solve()).reshape(case.problems, *inputs.action_shape(case)),
        costs=lambda candidates: np.asarray(planner.score(start, goal, candidates).cost),
        flops=lambda: count_flops(jax.make_jaxpr(solve)().jaxpr),
    )


def write_trained(directory: Path, agent: iw.Agent) -> None:
    """Writes a paper-size agent, and its predictor in LeWM's files beside a random encoder."""
    inputs.write_lewm(directory, "paper")
    tensors = load_file(directory / "model.safetensors")
    parameters = store.name_leaves({"predictor": agent.model.predictor})
    for name, tensor in tensors.items():
        # Importing a tensor's indices tells where each of our values belongs in it.
        indices = np.arange(tensor.size).reshape(tensor.shape)
        for our_name, our_indices in lewm_weights.convert_tensor(name, indices):
            if our_name in parameters:
                tensor.flat[our_indices.ravel()] = np.ravel(parameters[our_name])
    save_file(tensors, directory / "model.safetensors")
    space = action_space(SPACE["low"], SPACE["high"], SPACE["action_mean"], SPACE["action_std"])
    agent.replace(model=agent.model.replace(space=space)).save(directory / "checkpoint")


def toy_weights(case: Case) -> list[jax.Array] | None:
    return jax.device_put(inputs.mlp_weights()) if case.model == "mlp" else None


def _planner(case: Case, setting: Setting, folder: Path) -> iw.Planner:
    solver = iw.solvers.cem(case.candidates, case.iterations, case.elites)
    if case.solver == "mppi":
        solver = iw.solvers.mppi(case.candidates, case.iterations, temperature=1.0, shrink=1.0)
    if case.model in ("mlp", "pendulum"):
        high = np.full(inputs.action_shape(case)[1], inputs.LIMIT)
        step, cost = Partial(toy_step, toy_weights(case)), iw.costs.running(_stage)
        return iw.make_planner(
            step, cost, horizon=case.horizon, low=-high, high=high, solver=solver
        )
    if case.model == "shipped":
        agent = iw.load("two_room")
    elif case.model == "trained":
        agent = iw.load(folder / case.model)
    else:
        agent = iw.load_lewm(folder / case.model, horizon=case.horizon, **SPACE)
    if case.solver in ("fast", "distilled"):
        return agent.planner(case.solver)
    solver = solver.replace(deviation=jnp.float32(1))
    return agent.planner(
        "world_model", precision=setting.precision, solver=solver, kernels=setting.variant or "xla"
    )


def _stage(state: jax.Array, action: jax.Array, goal: jax.Array) -> jax.Array:
    return inputs.toy_cost(state, action)


def _training(case: Case, setting: Setting, agent: iw.Agent) -> Contender:
    frames, blocks = inputs.clips(case.problems)
    actions = np.pad(blocks, [(0, 0), (0, 1), (0, 0)]).reshape(-1, blocks.shape[-1])
    data = windows(np.concatenate(frames), actions, np.full(case.problems, 4), 1, 1, 3)
    encoder, key = agent.model.encoder, jax.random.key(0)
    model = Joint(encoder.net, agent.model.predictor, setting.precision)
    loss = Partial(lewm_loss, encoder.replace(net=None))
    stage = fit.Stage("encoder", 1000, case.problems, 5e-5)
    state = fit.begin(stage, model, loss, data, key)
    update = functools.partial(fit.update_repeatedly, stage, step_count=CPU_STEPS_PER_CALL)
    step = stepper(lambda *arguments: jax.tree.leaves(update(*arguments)), state, loss, data, key)

    def error(_: np.ndarray) -> np.ndarray:
        batch = jax.vmap(data.cut)(data.starts, data.firsts)
        return np.asarray(jax.jit(lewm_loss)(encoder, model, batch, key)[1]["prediction"])[None]

    return Contender(
        run=lambda: np.asarray(jax.block_until_ready(step())[-1]),
        costs=error,
        flops=lambda: count_flops(jax.make_jaxpr(step)().jaxpr),
        step_count=CPU_STEPS_PER_CALL,
    )


def count_flops(jaxpr: core.Jaxpr) -> float:
    total = 0.0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (contracted, _), _ = equation.params["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in contracted)
            total += 2 * depth * equation.outvars[0].aval.size
        bodies = list(core.jaxprs_in_params(equation.params))
        if platforms := equation.params.get("branches_platforms"):  # The last is the default.
            is_local = [names is None or jax.default_backend() in names for names in platforms]
            bodies = [bodies[is_local.index(True)]]
        inner = sum(map(count_flops, bodies))
        copies = equation.params["mesh"].size if equation.primitive.name == "shard_map" else 1
        total += inner * equation.params.get("length", copies)
    return total
