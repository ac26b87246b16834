"""Tables of glasses, in metres: how they are laid, seen, pushed at and cleared.

The geometry takes NumPy or JAX arrays with any leading axes, so referee and planner share it.
"""

from typing import Any

import numpy as np

from imwm_jax.core.trees import Node

Array = Any  # Of NumPy or of JAX.

SLOTS = 6
ZONE = np.array([0.16, 0.18], np.float32)  # Half sizes. Only a glass centred in it can be racked.
GRIP, MARGIN = 0.070, 0.003  # Room that the gripper needs between a centre and a neighbour's wall.
BEHIND = 0.020  # From a glass's widest point back to where the jaw comes down.
JAW = np.array([0.004, 0.015, 0.025], np.float32)  # Half its thickness, width and height.
BASE, REACH = np.array([-0.42, 0.0], np.float32), (0.22, 0.64)  # Of the arm.
POSITION_NOISE, WIDTH_NOISE = 0.0005, 0.0025
TOPPLE = np.radians(20)  # A tilt beyond this ends the table.
PER_GLASS, PER_TABLE = 4, 16  # Pushes.
CLOSE, GAPS = 0.6, (0.005, 0.030)  # The chance to stand close to another glass, and how close.
# A push: its heading, the jaw's offset to the left in half widths, and its travel past the wall.
LOW, HIGH = np.array([-np.pi, -0.7, 0.010], np.float32), np.array([np.pi, 0.7, 0.100], np.float32)
KINDS = {  # Least and most of the height, the width and the foot, in millimetres.
    "tumbler": [(80, 110), (70, 90), (60, 75)],
    "highball": [(130, 170), (55, 70), (50, 65)],
    "pint": [(130, 160), (75, 90), (45, 60)],
    "wine": [(150, 200), (60, 90), (55, 75)],
}


class Table(Node):
    """Glasses in 6 slots.

    Attributes:
        centres: [6, 2].
        sizes: [6, 3] height, width and foot; the last two are diameters.
        kinds: [6] places in `KINDS`.
        present: [6] false for a slot that is empty, or whose glass is racked.
    """

    centres: Array
    sizes: Array
    kinds: Array
    present: Array

    @property
    def radii(self) -> Array:
        return self.sizes[..., 1] / 2

    def room(self) -> Array:
        """Returns [6] how much more room each glass has than racking needs; 1 at most."""
        xp = self.centres.__array_namespace__()
        room = 1.0
        for i in range(SLOTS):  # Written out, this vectorises over a planner's candidates.
            apart = length(self.centres - self.centres[..., i, None, :]) - self.radii[..., i, None]
            counts = self.present[..., i, None] & (np.arange(SLOTS) != i)
            room = xp.minimum(room, xp.where(counts, apart - GRIP - MARGIN, 1.0))
        return room


def outside(centres: Array) -> Array:
    """Returns how far `centres` [..., 2] lie outside the zone; below 0 inside."""
    beyond = abs(centres) - ZONE
    return centres.__array_namespace__().maximum(beyond[..., 0], beyond[..., 1])


def length(vectors: Array) -> Array:
    return vectors.__array_namespace__().sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2)


def times(vectors: Array, by: Array) -> Array:
    """Multiplies [..., 2] as complex numbers."""
    (x, y), (cos, sin) = ((v[..., 0], v[..., 1]) for v in (vectors, by))
    return vectors.__array_namespace__().stack([cos * x - sin * y, sin * x + cos * y], -1)


def turned(vectors: Array, angle: Array) -> Array:
    """Turns `vectors` [..., 2] to the left by `angle` [...]."""
    xp = vectors.__array_namespace__()
    return times(vectors, xp.stack([xp.cos(angle), xp.sin(angle)], -1))


def stroke(centre: Array, radius: Array, push: Array) -> Array:
    """Returns [2, 2] where the jaw's face starts and ends, for a `push` [3] at a glass."""
    xp = centre.__array_namespace__()
    left, *alongs = xp.broadcast_arrays(
        push[..., 1] * radius, -BEHIND - radius, push[..., 2] - radius
    )
    return xp.stack([centre + turned(xp.stack([x, left], -1), push[..., 0]) for x in alongs], -2)


def overreach(ends: Array) -> Array:
    """Returns by how much the arm misses an end of a stroke [2, 2]; below 0 if it reaches both."""
    return (abs(length(ends - BASE) - sum(REACH) / 2) - (REACH[1] - REACH[0]) / 2).max(-1)


def from_jaw(table: Table, ends: Array) -> Table:
    """Returns `table` in the frame where a stroke [2, 2] starts at the origin and runs along x."""
    line = ends[..., 1:, :] - ends[..., :1, :]
    backwards = line * np.array([1, -1], np.float32) / length(line)[..., None]
    return table.replace(centres=times(table.centres - ends[..., :1, :], backwards))


def clearance(local: Table, swept: Array = 0.0) -> Array:
    """Returns the least gap of the jaw to a table `from_jaw`, until it has `swept` so far."""
    xp, (along, left) = local.centres.__array_namespace__(), (local.centres[..., i] for i in (0, 1))
    beyond = xp.stack(
        [along - xp.clip(along, -2 * JAW[0], swept), xp.maximum(abs(left) - JAW[1], 0)], -1
    )
    return xp.where(local.present, length(beyond) - local.radii, 1.0).min(-1)


def hindrance(table: Table, glass: Array, push: Array) -> Array:
    """Is above 0 if the jaw is out of reach, or would come down on a rim or within 1 mm of one."""
    ends = stroke(table.centres[glass], table.radii[glass], push)
    gap = clearance(from_jaw(table, ends))
    return ends.__array_namespace__().maximum(0.001 - gap, overreach(ends))


def graze(table: Table, glass: Array, push: Array) -> Array:
    """Is above 0 if the jaw's stroke passes within 1 mm of where another glass stands."""
    others = table.replace(present=table.present & (np.arange(SLOTS) != glass))
    ends = stroke(table.centres[glass], table.radii[glass], push)
    return 0.001 - clearance(from_jaw(others, ends), BEHIND + push[2])


def lay(random: np.random.Generator) -> Table:
    """Draws a table of 4 to 6 glasses, each wholly inside the zone."""
    count, kinds = random.integers(4, SLOTS + 1), random.integers(len(KINDS), size=SLOTS)
    sizes = random.uniform(*np.array(list(KINDS.values()))[kinds].transpose(2, 0, 1)) / 1000
    sizes[:, 2] = sizes[:, 1:].min(axis=1)
    centres, radii = np.zeros((SLOTS, 2)), sizes[:, 1] / 2
    for i in range(count):
        close = i and random.random() < CLOSE
        while True:  # Five glasses can neither fill the zone nor all be hemmed in.
            centres[i] = random.uniform(-1, 1, 2) * (ZONE - radii[i])
            if close:
                other = random.integers(i)
                apart = np.array([radii[i] + radii[other] + random.uniform(*GAPS), 0])
                centres[i] = centres[other] + turned(apart, random.uniform(-np.pi, np.pi))
            gaps = length(centres[:i] - centres[i]) - radii[:i] - radii[i]
            if (gaps >= GAPS[0]).all() and outside(centres[i]) <= -radii[i]:
                break
    return Table(np.float32(centres), np.float32(sizes), np.int32(kinds), np.arange(SLOTS) < count)


def blurred(table: Table, noise: Array) -> Table:
    """Returns what the camera reports, given standard normal `noise` [6, 3]."""
    return table.replace(
        centres=table.centres + POSITION_NOISE * noise[..., :2],
        sizes=table.sizes + np.array([0, WIDTH_NOISE, 0], np.float32) * noise[..., 2:],
    )


def racked(table: Table) -> Table:
    """Takes away each glass that has room, and those to which that gives room in turn."""
    for _ in range(SLOTS):
        free = (table.room() >= 0) & (outside(table.centres) <= 0)
        table = table.replace(present=table.present & ~free)
    return table
