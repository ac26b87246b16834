"""Pushes at glasses, in MuJoCo's threaded rollout on the host.

Every table is a model of its own, and a push stops when its glasses do. MJX suits neither.
"""

import mujoco
import numpy as np
from mujoco import rollout

from imwm_jax.core import devices
from imwm_jax.core.trees import Node, take
from imwm_jax.envs import tableware
from imwm_jax.envs.tableware import JAW, SLOTS, TOPPLE, Table

TABLE_FRICTION, GLASS_FRICTION, JAW_FRICTION = 0.35, 0.4, 0.6
JAW_HEIGHT, SPEED = 0.075, 0.15  # Of its middle above the table; in metres a second.
TIMESTEP, CHUNK, PATIENCE = 0.005, 20, 3.0  # Steps between looks, and seconds until giving up.
SOLE = 0.004  # The thickness of a foot.
# A glass is a foot, a waist and a bowl. For each kind: the share of its height at which the bowl
# begins, the radius of a stem, its mass in kilograms, and the share of its height where that lies.
SHAPES = np.array(
    [(0.7, 0, 0.28, 0.42), (0.6, 0, 0.28, 0.45), (0.6, 0, 0.3, 0.55), (0.5, 0.005, 0.18, 0.6)]
)

SCENE = """<mujoco>
  <size memory="256K"/>
  <option timestep="{timestep}" integrator="implicitfast" cone="elliptic" tolerance="1e-5"/>
  <default>
    <geom type="cylinder" friction="{glass}" solref="0.01 1" contype="2" conaffinity="2"/>
  </default>
  <worldbody>
    <geom type="plane" size="1 1 1" priority="1" friction="{table}" contype="1" conaffinity="0"/>
    <body pos="-{jaw[0]} 0 {height}">
      <joint name="jaw" type="slide" axis="1 0 0"/>
      <geom type="box" size="{jaw[0]} {jaw[1]} {jaw[2]}" mass="1" priority="1" friction="{grip}"/>
    </body>
    {glasses}
  </worldbody>
  <actuator><position joint="jaw" kp="20000" kv="200"/></actuator>
</mujoco>"""
# The damping stands for rolling resistance. Without it a glass circles on its rim for ever.
GLASS = """<body pos="{at[0]} {at[1]} 0">
      <joint type="slide" axis="1 0 0"/>
      <joint type="slide" axis="0 1 0"/>
      <joint type="slide" axis="0 0 1"/>
      <joint type="ball" damping="0.002"/>
      <inertial pos="0 0 {centre}" mass="{mass}" diaginertia="{tip} {tip} {spin}"/>
      <geom size="{radii[0]}" fromto="0 0 0 0 0 {tops[0]}" conaffinity="3"/>
      <geom size="{radii[1]}" fromto="0 0 {tops[0]} 0 0 {tops[1]}"/>
      <geom size="{radii[2]}" fromto="0 0 {tops[1]} 0 0 {tops[2]}"/>
    </body>"""


class Outcome(Node):
    """What pushes did.

    Attributes:
        moves: [N, 6, 2] of each glass's foot; until the fall, if one toppled.
        tilt: [N] the largest of any glass at any time, in radians.
        blocked: [N] the jaw met a rim as it came down, or was out of reach, and moved nothing.
    """

    moves: np.ndarray
    tilt: np.ndarray
    blocked: np.ndarray

    @property
    def toppled(self) -> np.ndarray:
        return self.tilt > TOPPLE


def simulate(tables: Table, strokes: np.ndarray) -> Outcome:
    """Moves the jaw along `strokes` [N, 2, 2], from `tableware.stroke`, over `tables` [N]."""
    lines, local = strokes[:, 1] - strokes[:, 0], tableware.from_jaw(tables, strokes)
    lengths = tableware.length(lines)
    blocked = (tableware.clearance(local) < 0) | (tableware.overreach(strokes) > 0)
    moves, tilt = np.zeros((len(strokes), SLOTS, 2)), np.zeros(len(strokes))
    counts = tables.present.sum(axis=1)
    for count in np.unique(counts[~blocked]):  # Models that are rolled out together match in size.
        rows = np.flatnonzero((counts == count) & ~blocked)
        moved, tilt[rows] = _play([scene(take(local, i)) for i in rows], lengths[rows])
        moves[rows[:, None], np.nonzero(tables.present[rows])[1].reshape(-1, count)] = moved
    moves = tableware.times(moves, (lines / lengths[:, None])[:, None])
    moves = _upright(tables.replace(centres=tables.centres + moves)) - tables.centres
    return Outcome(moves.astype(np.float32), tilt.astype(np.float32), blocked)


def scene(table: Table) -> mujoco.MjModel:
    """Returns the model of one table, with the jaw's face at the origin."""
    glasses, (radii, tops) = [], _parts(table)
    for i in np.flatnonzero(table.present):
        mass, share = SHAPES[table.kinds[i], 2:]
        spin = 0.7 * mass * radii[i, 2] ** 2  # Most of a glass is its wall.
        inertia = {"mass": mass, "spin": spin, "tip": spin / 2 + mass * tops[i, 2] ** 2 / 10}
        shape = {"radii": radii[i], "tops": tops[i], "centre": share * tops[i, 2]}
        glasses.append(GLASS.format(at=table.centres[i], **shape, **inertia))
    frictions = {"table": TABLE_FRICTION, "glass": GLASS_FRICTION, "grip": JAW_FRICTION}
    text = SCENE.format(
        timestep=TIMESTEP, jaw=JAW, height=JAW_HEIGHT, glasses="".join(glasses), **frictions
    )
    return mujoco.MjModel.from_xml_string(text)


def _parts(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Returns the radii and the tops [6, 3] of each glass's foot, waist and bowl."""
    height, width, foot = np.moveaxis(table.sizes, -1, 0)
    bowl, stem = np.moveaxis(SHAPES[table.kinds, :2], -1, 0)
    radii = np.stack([foot / 2, np.where(stem, stem, (foot + width) / 4), width / 2], -1)
    return radii, np.stack([np.full_like(height, SOLE), bowl * height, height], -1)


def _upright(tables: Table) -> np.ndarray:
    """Returns centres [N, 6, 2] at which glasses that were left leaning stand and just touch."""
    radii, tops = (x.reshape(-1, 3 * SLOTS) for x in _parts(tables))
    bottoms = np.where(np.arange(3 * SLOTS) % 3, np.roll(tops, 1, axis=1), 0)
    level = (tops[:, :, None] > bottoms[:, None]) & (bottoms[:, :, None] < tops[:, None])
    touch = (level * (radii[:, :, None] + radii[:, None])).reshape(-1, SLOTS, 3, SLOTS, 3)
    touch = touch.max(axis=(2, 4)) * tables.present[:, :, None] * tables.present[:, None]
    centres = tables.centres
    for _ in range(8):
        lines = centres[:, :, None] - centres[:, None]
        apart = np.maximum(tableware.length(lines), 1e-6)
        centres = centres + (lines * (np.maximum(touch / apart - 1, 0) / 2)[..., None]).sum(axis=2)
    return centres


def _play(models: list[mujoco.MjModel], lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pushes, backs off and waits. Returns the moves [N, glasses, 2] and the largest tilts [N]."""
    # A state is the time, the jaw's position, 7 numbers for each glass, and then velocities.
    start = np.array([[0, *model.qpos0, *np.zeros(model.nv)] for model in models])
    glasses = slice(2, 1 + models[0].nq)
    state, tilt, live = start.copy(), np.zeros(len(models)), np.arange(len(models))
    scratch = [mujoco.MjData(model) for model in models[: devices.cores()]]
    with rollout.Rollout(nthread=len(scratch)) as pool:
        for first in range(0, round(PATIENCE / TIMESTEP), CHUNK):
            gone, length = SPEED * TIMESTEP * (first + 1 + np.arange(CHUNK)), lengths[live, None]
            jaw = np.maximum(length - abs(gone - length), 0)
            path = pool.rollout([models[i] for i in live], scratch, state[live], jaw[..., None])[0]
            state[live], poses = path[:, -1], path[..., glasses].reshape(len(live), CHUNK, -1, 7)
            tilts = 2 * np.arcsin(np.hypot(poses[..., 4], poses[..., 5]).clip(max=1)).max(axis=2)
            tilt[live] = np.maximum(tilt[live], tilts.max(axis=1))
            motion = np.ptp(poses[:, CHUNK // 4 :], axis=1).max(axis=1)
            still = (motion[:, :3] < 2e-4).all(axis=1) & (motion[:, 4:6] < 1e-3).all(axis=1)
            live = live[~(still & (gone[-1] > length[:, 0])) & (tilt[live] <= TOPPLE)]
            if not len(live):
                break
    return (state - start)[:, glasses].reshape(len(models), -1, 7)[..., :2], tilt
