"""Draws a MuJoCo scene by casting one wide ray through each pixel."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap

from imwm_jax.core.devices import exact
from imwm_jax.core.trees import Node, static
from imwm_jax.render import shapes
from imwm_jax.render.canvas import Canvas, to_frame
from imwm_jax.render.shapes import Vector, along, dot

FAR = 1e6


class Geoms(Node):
    """G geoms of one shape.

    Attributes:
        bodies: [G] that they are fixed to.
        positions: [G, 3] in the body's frame.
        rotations: [G, 3, 3] in the body's frame.
        sizes: [G, 3].
        colours: [G, 4] red, green, blue and opacity, from 0 to 1.
        shape: a function of `shapes`.
        texture: [G, rows, columns, 3] that tints a plane.
        repeats: [G, 2] of the texture along one metre.
        triangles: [G, T, 3, 3] of meshes, in each geom's frame.
    """

    bodies: jax.Array
    positions: jax.Array
    rotations: jax.Array
    sizes: jax.Array
    colours: jax.Array
    shape: Callable[..., shapes.Hit] = static()
    texture: jax.Array | None = None
    repeats: jax.Array | None = None
    triangles: jax.Array | None = None

    def intersect(self, origin: Vector, direction: Vector, width: jax.Array) -> shapes.Hit:
        """Casts rays of `width`, given in its own frame, at a single geom."""
        if self.triangles is not None:
            return self.shape(origin, direction, self.triangles)
        return self.shape(origin, direction, tuple(self.sizes), width)

    def placed(self, positions: jax.Array, rotations: jax.Array) -> "Geoms":
        """Moves the geoms to the world's frame, given the poses of all bodies."""
        turn = rotations[self.bodies].reshape(-1, 3, 3)
        shift = positions[self.bodies] + jnp.einsum("gij,gj->gi", turn, self.positions)
        return self.replace(positions=shift, rotations=turn @ self.rotations)

    def turned(self, vector: Vector) -> Vector:
        """Returns a world `vector` in the axes of a single geom."""
        return tuple(dot(tuple(axis), vector) for axis in self.rotations.T)

    def local(self, point: Vector) -> Vector:
        return self.turned(tuple(a - b for a, b in zip(point, self.positions, strict=True)))


class Light(Node):
    """A white light. One without a `position` is infinitely far away."""

    strength: jax.Array
    direction: Vector
    position: Vector | None = None
    cutoff: jax.Array | float = -1.0  # The cosine of a spot's half angle.
    exponent: jax.Array | float = 0.0

    def at(self, point: Vector) -> Vector:
        """Returns the way to the light from `point`, as long as the light is strong there."""
        if self.position is None:
            return tuple(-self.strength * x for x in self.direction)
        way = tuple(a - b for a, b in zip(self.position, point, strict=True))
        length = jnp.sqrt(dot(way, way)) + shapes.TINY
        cosine = -dot(way, self.direction) / length
        spot = jnp.where(cosine >= self.cutoff, jnp.maximum(cosine, 1e-6) ** self.exponent, 0.0)
        return tuple(self.strength * spot * x / length for x in way)


class Scene(Node):
    """What a camera sees. Build one with `make_scene`.

    Attributes:
        fixed: geoms that never move, in the world's frame.
        moving: the others.
        lights: all but the headlight. They stay where they start.
        sun: the light under which moving geoms shade the fixed ones.
        headlight: the strength of the light along the view.
        ambient: the light that reaches everything.
        sky: [3] the colour behind everything.
        half_view: [2] the tangents of half the horizontal and the vertical field of view.
        view_center: [2] the tangents of the angles from the optical axis to the frame's center.
        pose: the position [3] and rotation [3, 3] of a camera that never moves.
        camera: its number in the model.
    """

    fixed: tuple[Geoms, ...]
    moving: tuple[Geoms, ...]
    lights: tuple[Light, ...]
    sun: Light | None
    headlight: jax.Array
    ambient: jax.Array
    sky: jax.Array
    half_view: jax.Array
    view_center: jax.Array
    pose: tuple[jax.Array, jax.Array] | None
    camera: int = static()

    def draw(self, data: Any, size: int = 64) -> jax.Array:
        """Returns uint8 [size, size, 3] for MJX's or MuJoCo's `data`, after a forward pass."""
        pose = self.pose or (data.cam_xpos[self.camera], data.cam_xmat[self.camera].reshape(3, 3))
        poses = jax.tree.map(jnp.float32, (data.xpos, data.xmat, pose))
        with jax.enable_x64(False):
            return _draw(self, *poses, Canvas.blank(1.0, size))


@jax.jit
@exact
def _draw(
    scene: Scene, positions: jax.Array, rotations: jax.Array, pose: tuple, canvas: Canvas
) -> jax.Array:
    grid = jnp.broadcast_arrays(canvas.x, canvas.y)
    x, y = (scene.view_center[i] + scene.half_view[i] * grid[i] for i in range(2))
    rays = pose[1] @ (jnp.stack([x, y, -jnp.ones_like(x)]) / jnp.sqrt(1 + x * x + y * y)).reshape(
        3, -1
    )
    view = _View(tuple(pose[0]), tuple(rays), canvas.pixel * scene.half_view.mean(), scene.ambient)
    shaded = (*scene.lights, Light(scene.headlight, tuple(-pose[1][:, 2])))
    lights = shaded if scene.sun is None else (*shaded, scene.sun)

    # What never moves does not depend on the state, so a batch of frames draws it once.
    lit, depth = view.paint(scene.fixed, lights, scene.sky[:, None], FAR, exact=True)
    dark, _ = view.paint(scene.fixed, shaded, scene.sky[:, None], FAR, exact=True)
    moving = [geoms.placed(positions, rotations) for geoms in scene.moving]
    operands = view, moving, lights, scene.sun, (lit, dark, depth)
    # On a CPU, one frame at a time stays in the cache.
    colours = jax.lax.platform_dependent(*operands, cpu=sequential_vmap(_front), default=_front)
    return to_frame(tuple(255 * colours.reshape(3, *x.shape)))


def _front(
    view: "_View", moving: list[Geoms], lights: tuple, sun: Light | None, backdrop: tuple
) -> jax.Array:
    lit, dark, depth = backdrop
    behind = lit if sun is None else dark + view.unshaded(moving, sun, depth) * (lit - dark)
    return view.paint(moving, lights, behind, depth)[0]


class _View(Node):
    """The camera's rays [P], each `angle` wide."""

    eye: Vector
    rays: Vector
    angle: jax.Array
    ambient: jax.Array

    def paint(
        self,
        groups: Sequence[Geoms],
        lights: Sequence[Light],
        behind: jax.Array,
        limit: jax.Array | float,
        exact: bool = False,
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the colours [3, P] of `groups` nearer than `limit` over `behind`, and the depth.

        Unless `exact`, the light on a geom is what falls on its centre.
        """

        # Colours and depth are summed by how much of each geom shows. A geom goes over or under
        # all earlier ones, so the outlines of any two blend rightly in either order.
        def add(sums: tuple, look: tuple) -> tuple[tuple, None]:
            share, depth, shade, colour = look
            share = jnp.where((depth > 0) & (depth < limit), share, 0.0)
            depth, (cover, depths, _) = jnp.clip(depth, 0, FAR), sums
            over = depth * cover < depths
            kept, shown = jnp.where(over, 1 - share, 1.0), share * jnp.where(over, 1.0, 1 - cover)
            pairs: Any = zip(sums, (1.0, depth, jnp.minimum(shade * colour, 1.0)), strict=True)
            return tuple(kept * old + shown * new for old, new in pairs), None

        nothing = jnp.zeros_like(self.rays[0])
        sums = nothing, nothing, jnp.stack([nothing] * 3)
        for geoms in groups:
            looks = jax.lax.map(lambda geom: self._look(geom, lights, exact), geoms)
            sums, _ = jax.lax.scan(add, sums, looks)
        cover, depths, colours = sums
        return colours + (1 - cover) * behind, jnp.where(cover > 0.5, depths / cover, FAR)

    def unshaded(self, groups: Sequence[Geoms], sun: Light, depth: jax.Array) -> jax.Array:
        """Returns the share of the sun that reaches what lies at `depth`."""
        points, towards = along(self.eye, self.rays, depth), tuple(-x for x in sun.direction)

        def shade(sunny: jax.Array, geom: Geoms) -> tuple[jax.Array, None]:
            origin, direction = geom.local(points), geom.turned(towards)
            hit = geom.intersect(origin, direction, self.angle * depth)
            share = jnp.where(dot(origin, direction) < 0, hit.share * geom.colours[3], 0.0)
            return sunny * (1 - share), None

        sunny = jnp.ones_like(depth)
        for geoms in groups:
            sunny, _ = jax.lax.scan(shade, sunny, geoms)
        return sunny

    def _look(self, geom: Geoms, lights: Sequence[Light], exact: bool) -> tuple[jax.Array, ...]:
        """Returns one geom's share [P] of each pixel, its depth, light and colour [3, P]."""
        origin, direction = geom.local(self.eye), geom.turned(self.rays)
        width = self.angle * jnp.sqrt(dot(origin, origin) + shapes.TINY)
        hit = geom.intersect(origin, direction, width)
        point = along(self.eye, self.rays, hit.depth) if exact else tuple(geom.positions)
        ways = [geom.turned(light.at(point)) for light in lights]
        shade = self.ambient + sum(jnp.maximum(dot(hit.normal, way), 0.0) for way in ways)
        colour = geom.colours[:3, None]
        if geom.texture is not None:
            colour *= _sample(geom.texture, geom.repeats, along(origin, direction, hit.depth))
        return hit.share * geom.colours[3], hit.depth, shade, colour


def _sample(texture: jax.Array, repeats: Any, point: Vector) -> jax.Array:
    """Returns the colours [3, P] of a repeating texture whose middle lies at the origin."""
    rows, columns, _ = texture.shape
    row = ((0.5 - point[1] * repeats[1]) % 1) * rows - 0.5
    column = ((0.5 + point[0] * repeats[0]) % 1) * columns - 0.5
    read = functools.partial(jax.scipy.ndimage.map_coordinates, order=1, mode="wrap")
    return jax.vmap(read, (2, None))(texture, [row, column])
