"""A simulator from a user's MuJoCo model, with a cost or a goal."""

import copy
from collections.abc import Callable, Mapping
from pathlib import Path

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from imwm_jax.core.devices import exact
from imwm_jax.core.ensemble import Ensemble
from imwm_jax.core.errors import InputError, check_count, check_number, check_shape, lookup
from imwm_jax.core.rewriting import staged
from imwm_jax.core.trees import Node, PyTree, as_pytree, as_vector, copy_buffers, static
from imwm_jax.envs import actuators, parity, physics
from imwm_jax.envs.base import Simulator, Timestep
from imwm_jax.envs.physics import mjx
from imwm_jax.envs.randomization import randomize_model
from imwm_jax.render.reading import make_scene
from imwm_jax.render.scene import Scene

Cost = Callable[[mjx.Data, PyTree], jax.Array]
# These only add diagnostics to MuJoCo's data, and MJX refuses them.
DIAGNOSTIC_FLAGS = int(mujoco.mjtEnableBit.mjENBL_ENERGY) | int(mujoco.mjtEnableBit.mjENBL_FWDINV)


class MjcfState(Node):
    """Change the goal with `state.replace(goal=...)`, which compiles nothing.

    Attributes:
        vector: qpos, qvel, act, and the last acceleration, from which the solver starts.
        goal: what the cost is given.
        steps: since the reset.
    """

    vector: jax.Array
    goal: PyTree
    steps: jax.Array


class Mjcf(Simulator):
    """An action is the model's controls, and the reward is minus the cost."""

    model: physics.Model
    cost: Cost
    start: MjcfState
    spread: jax.Array  # Of the start vector.
    bounds: jax.Array  # [2, A] of a search.
    control_limits: jax.Array  # [2, A] that a step clips to, as MuJoCo does.
    keyframe_control: jax.Array | None  # [A]
    start_time: jax.Array
    scene: Scene | None
    substeps: int = static()
    max_steps: int = static()

    @property
    def low(self) -> jax.Array:
        return self.bounds[0]

    @property
    def high(self) -> jax.Array:
        return self.bounds[1]

    @property
    def default_action(self) -> jax.Array | None:
        return self.keyframe_control

    def reset(self, key: jax.Array) -> tuple[MjcfState, Timestep]:
        vector = self.start.vector + self.spread * jax.random.normal(key, self.spread.shape)
        return self.start.replace(vector=vector), Timestep.first()

    @jax.jit  # MJX takes seconds a step when it runs operation by operation.
    def step(
        self, key: jax.Array, state: MjcfState, action: jax.Array
    ) -> tuple[MjcfState, Timestep]:
        action = jnp.clip(as_vector("action", action, len(self.low)), *self.control_limits)
        vector = physics.advance(self.model, state.vector, action, self.substeps)
        state = state.replace(vector=vector, steps=state.steps + 1)
        cost = self.cost(self._forward(state, action), state.goal)
        check_shape("What cost returns", jnp.shape(cost), ())
        return state, Timestep.after(-cost, False, self.max_steps - state.steps)

    def to_vector(self, state: MjcfState) -> jax.Array:
        return state.vector[: -self.model.nv]

    @jax.jit
    def data(self, state: MjcfState) -> mjx.Data:
        """Returns MJX's data for `state`, with its positions and sensors computed."""
        return self._forward(state, self.keyframe_control)

    @jax.jit(static_argnames="size")
    def render(self, state: MjcfState, size: int = 64) -> jax.Array:
        """Returns uint8 [size, size, 3]."""
        if self.scene is None:
            raise InputError("To draw, give from_mjcf a camera of the model.")
        return self.scene.draw(self.data(state), size)

    def randomised(self, key: jax.Array, count: int, **factors: float) -> Ensemble:
        """Returns `count` versions of the MJX model, for `safety.cautious`.

        `body_mass=2` scales each body's mass, and its inertia, by a log-uniform factor from 1 / 2
        to 2. Any other field of real numbers works alike. All contact frictions of a member
        share one factor, and so do an actuator's gain and bias.
        """
        return randomize_model(self.model, key, count, factors)

    @exact
    def _forward(self, state: MjcfState, control: jax.Array | None) -> mjx.Data:
        control = jnp.zeros_like(self.low) if control is None else control
        # What `mjx.step` leaves describes the state before it. The compiler drops what is not read.
        time = self.start_time + state.steps * self.substeps * self.model.opt.timestep
        data = physics.data_of(self.model, state.vector).replace(ctrl=control, time=time)
        return staged(mjx.forward, self.model, data)


class _Reach(Node):
    """Adds up the distances of named parts from their goals."""

    parts: tuple[tuple[str, str, int, int], ...] = static()  # name, field of the data, rows

    def __call__(self, data: mjx.Data, goal: Mapping[str, jax.Array]) -> jax.Array:
        gaps = [
            getattr(data, x)[a:b].ravel() - jnp.asarray(goal[name]) for name, x, a, b in self.parts
        ]
        return sum(jnp.sqrt(jnp.sum(gap**2) + 1e-12) for gap in gaps)  # type: ignore[return-value]


def from_mjcf(
    model: str | Path | mujoco.MjModel,
    *,
    cost: Cost | None = None,
    goal: PyTree = None,
    substeps: int = 1,
    keyframe: str | None = None,
    noise: float = 0.01,
    camera: str | int | None = None,
    max_steps: int = 1000,
) -> Mjcf:
    """Puts a MuJoCo model on the device. Give a cost, a goal, or both.

    Args:
        model: an MJCF file, its text, or a compiled model.
        cost: (data, goal) -> scalar, from the `mjx.Data` after a step; `data.ctrl` is the action.
        goal: any pytree for `cost`, in which lists become arrays. With no cost, it maps names of
            sites, bodies or geoms to positions [3], and of hinges or slides to values.
        substeps: physics steps for which an action is held.
        keyframe: the name of the start, with its mocap poses and the controls that a search
            starts from; by default the model's own pose.
        noise: the deviation, at a reset, of every hinge and slide from that start.
        camera: the one that `render` draws from.
        max_steps: until an episode is truncated.
    """
    model = copy.copy(model) if isinstance(model, mujoco.MjModel) else _compiled(model)
    model.opt.enableflags &= ~DIAGNOSTIC_FLAGS
    if not model.nu:
        raise InputError("The model has no actuator. Add an <actuator> for the planner to drive.")
    if cost is None:
        cost, goal = _reach(model, goal)
    data = mujoco.MjData(model)
    if keyframe is not None:
        frames = {model.key(i).name: i for i in range(model.nkey)}
        mujoco.mj_resetDataKeyframe(model, data, lookup("keyframe", keyframe, frames))
        is_mocap = model.body_mocapid >= 0  # MJX's fresh data takes their poses from the model.
        model.body_pos[is_mocap], model.body_quat[is_mocap] = data.mocap_pos, data.mocap_quat
    vector = np.concatenate([data.qpos, data.qvel, data.act, data.qacc], dtype=np.float32)
    spread = np.zeros_like(vector)
    spread[model.jnt_qposadr[_is_scalar(model)]] = check_number("noise", noise)
    parity.check_features(model)
    try:
        on_device = physics.put(model)
    except NotImplementedError as error:
        raise InputError(f"MJX cannot run this model: {error} Change that part.") from error
    bounds = actuators.infer_control_bounds(model)
    goal = jax.tree.map(jnp.asarray, copy_buffers(goal), is_leaf=lambda x: isinstance(x, list))
    env = Mjcf(
        model=on_device,
        cost=as_pytree("cost", cost),
        start=MjcfState(jnp.asarray(vector), goal, jnp.int32(0)),
        spread=jnp.asarray(spread),
        bounds=jnp.float32(bounds),
        control_limits=jnp.float32(actuators.get_control_limits(model)),
        keyframe_control=jnp.float32(np.clip(data.ctrl, *bounds)) if data.ctrl.any() else None,
        start_time=jnp.float32(data.time),
        scene=None if camera is None else make_scene(model, camera),
        substeps=check_count("substeps", substeps),
        max_steps=check_count("max_steps", max_steps),
    )
    parity.check_rollout(model, vector, bounds)  # Last, since it compiles.
    return env


def _compiled(source: str | Path) -> mujoco.MjModel:
    text = isinstance(source, str) and source.lstrip().startswith("<")
    try:
        if text:
            return mujoco.MjModel.from_xml_string(str(source).lstrip())
        return mujoco.MjModel.from_xml_path(str(Path(source).expanduser()))
    except ValueError as error:
        raise InputError(
            f"MuJoCo cannot load {'the model' if text else source}: {error}"
        ) from error


def _is_scalar(model: mujoco.MjModel) -> np.ndarray:
    kinds = mujoco.mjtJoint
    return np.isin(model.jnt_type, [int(kinds.mjJNT_HINGE), int(kinds.mjJNT_SLIDE)])


def _reach(model: mujoco.MjModel, goal: PyTree) -> tuple[_Reach, dict[str, np.ndarray]]:
    if not isinstance(goal, Mapping) or not goal:
        raise InputError('Give a cost, or a goal such as {"fingertip": [0.1, 0.2, 0.0]}.')
    # Parts of several kinds often share a name. The value's size tells a joint from a place.
    joints = np.flatnonzero(_is_scalar(model))
    values = {model.joint(i).name: ("qpos", int(model.jnt_qposadr[i])) for i in joints}
    places = {model.geom(i).name: ("geom_xpos", i) for i in range(model.ngeom)}
    places |= {model.body(i).name: ("xpos", i) for i in range(model.nbody)}
    places |= {model.site(i).name: ("site_xpos", i) for i in range(model.nsite)}
    targets, parts = {name: np.asarray(x, np.float32) for name, x in goal.items()}, []
    for name, target in targets.items():
        kind, known = ("hinge or slide", values) if target.size == 1 else ("site or body", places)
        field, row = lookup(kind, name, {k: x for k, x in known.items() if k})
        check_shape(f"The goal of {name!r}", (target.size,), (1 if field == "qpos" else 3,))
        parts.append((name, field, row, row + 1))
    return _Reach(tuple(parts)), targets
