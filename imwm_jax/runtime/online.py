"""Learning from a reward: acting, simulation, replay and updates as one compiled loop."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from imwm_jax.control.base import Controller
from imwm_jax.control.loop import Carry, roll
from imwm_jax.control.mpc import MPC
from imwm_jax.core.trees import Node, PyTree, static, take
from imwm_jax.data.replay import Replay
from imwm_jax.envs.base import Simulator
from imwm_jax.models.rewards import Networks, RewardModel
from imwm_jax.models.td_learning import LOSSES, Learner
from imwm_jax.planning.simulated import observe
from imwm_jax.runtime import gates

AVERAGED = 30  # The average of the weights lags by 1 / AVERAGED of the training so far.


class Progress(Node):
    """All that resuming needs. Every key comes from a number of ticks or updates.

    Attributes:
        average: of the recent weights. A search finds the faults of any single update's.
        carry: of each environment's episode.
        ended: [envs] whether those are over.
        earned: [envs] their rewards so far.
        ticks: steps that each environment has taken.
    """

    learner: Learner
    average: Networks
    replay: Replay
    carry: Carry
    ended: jax.Array
    earned: jax.Array
    ticks: jax.Array
    updates: jax.Array

    @property
    def model(self) -> RewardModel:
        """What is evaluated and kept."""
        return self.learner.model.replace(nets=self.average)


class Loop(Node):
    """What stays the same during a training.

    Attributes:
        explorer: (model, warming up, planning) -> the controller that acts.
        planner: model -> the planner that the gate's probe asks.
    """

    env: Simulator
    key: jax.Array
    explorer: Callable[[RewardModel, jax.Array, jax.Array], Controller] = static()
    planner: Callable[[RewardModel], MPC] = static()

    def begin(self, learner: Learner, rows: int) -> Progress:
        """Starts with `rows` of replay for each environment."""
        model, envs, zero = learner.model, learner.model.config.envs, jnp.int32(0)
        # The first tick resets every environment, so that a reset is compiled only once.
        shapes = jax.eval_shape(lambda: self._reset(model, self.key))
        carry = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
        seen = carry.features.astype(jnp.uint8 if model.senses.image_size else jnp.float32)
        replay = jax.vmap(lambda x: Replay.empty(x, model.space.size, rows))(seen)
        earned = jnp.zeros(envs, jnp.float32)
        ended = jnp.ones(envs, bool)
        return Progress(learner, model.nets, replay, carry, ended, earned, zero, zero)

    def advance(
        self, state: Progress, until: jax.Array, planning: jax.Array
    ) -> tuple[Progress, dict[str, jax.Array]]:
        """Goes on until tick `until`. Returns sums of the losses and of finished episodes."""

        def tick(_: jax.Array, loop: tuple) -> tuple:
            state, counts = self._act(self._restart(loop[0]), planning)
            state, losses = self._learn(state)
            return state, jax.tree.map(jnp.add, loop[1], counts | losses)

        sums = dict.fromkeys([*LOSSES, "episodes", "blown_up", "return"], jnp.float32(0))
        return jax.lax.fori_loop(state.ticks, until, tick, (state, sums))

    def probe(self, state: Progress) -> jax.Array:
        model = state.learner.model
        return gates.probe(
            self._key("probe", state.ticks), model, self.planner(model).planner, state.replay
        )

    def _restart(self, state: Progress) -> Progress:
        def restarted() -> Carry:
            fresh = self._reset(state.learner.model, self._key("reset", state.ticks))
            choose = functools.partial(jax.vmap(jax.lax.select), state.ended)
            return jax.tree.map(choose, fresh, state.carry)

        carry = jax.lax.cond(state.ended.any(), restarted, lambda: state.carry)
        replay = jax.vmap(Replay.begin)(state.replay, carry.features, state.ended)
        return state.replace(replay=replay, carry=carry, earned=state.earned * ~state.ended)

    def _act(self, state: Progress, planning: jax.Array) -> tuple[Progress, dict[str, jax.Array]]:
        model, envs = state.learner.model, len(state.earned)
        controller, see = self.explorer(model, state.updates == 0, planning), self._see(model)

        def step(key: jax.Array, carry: Carry) -> tuple:
            carry, played = roll(self.env, controller, see, key, carry, None, state.ticks[None])
            return carry, *take((played.actions, played.timesteps), 0)

        keys = jax.random.split(self._key("act", 0), envs)
        carry, actions, timestep = jax.vmap(step)(keys, state.carry)
        # A step that blows up is left out, and its episode is cut short as by a time-out.
        sound = jnp.isfinite(carry.features).all(axis=1) & jnp.isfinite(timestep.reward)
        ended = timestep.terminated | timestep.truncated | ~sound
        earned = state.earned + jnp.where(sound, timestep.reward, 0)
        row = actions, timestep.reward, timestep.terminated, carry.features
        return state.replace(
            replay=jax.vmap(Replay.add)(state.replay, *row, sound),
            carry=carry,
            ended=ended,
            earned=earned,
            ticks=state.ticks + 1,
        ), {"episodes": ended.sum(), "blown_up": (~sound).sum(), "return": earned.sum(where=ended)}

    def _learn(self, state: Progress) -> tuple[Progress, dict[str, jax.Array]]:
        """Makes the updates that are due. Those of the warm-up all come at its end."""
        model, steps = state.learner.model, state.ticks * len(state.earned)
        config = model.config
        due = jnp.where(steps < config.warmup, 0, -(-steps // config.update_every))

        def update(number: jax.Array, loop: tuple) -> tuple:
            clip_key, key = jax.random.split(self._key("learn", number))
            clips = state.replay.sample(clip_key, config.batch, config.horizon, model.history)
            learner, losses = loop[0].update(key, clips)
            return learner, jax.tree.map(jnp.add, loop[1], losses)

        loop = state.learner, dict.fromkeys(LOSSES, jnp.float32(0))
        learner, losses = jax.lax.fori_loop(state.updates, due, update, loop)
        rate = AVERAGED / (AVERAGED + state.ticks)
        average = optax.incremental_update(learner.model.nets, state.average, rate)
        return state.replace(learner=learner, average=average, updates=due), losses

    def _reset(self, model: RewardModel, key: jax.Array) -> Carry:
        controller = self.explorer(model, jnp.bool(True), jnp.bool(True))

        def reset(key: jax.Array) -> Carry:
            state = self.env.reset(key)[0]
            features = self._see(model)(state)
            return Carry(state, features, controller.init(features))

        return jax.vmap(reset)(jax.random.split(key, model.config.envs))

    def _see(self, model: RewardModel) -> Callable[[PyTree], jax.Array]:
        return functools.partial(observe, self.env, model.senses)

    def _key(self, purpose: str, number: jax.Array | int) -> jax.Array:
        purposes = ["act", "reset", "learn", "probe"]
        return jax.random.fold_in(jax.random.fold_in(self.key, purposes.index(purpose)), number)
