"""Rays against primitive shapes, in each shape's own frame.

A ray is as wide as a pixel, so an outline gets a share of it in place of a hit or a miss. Vectors
are tuples of three arrays that broadcast, because a last axis of 3 defeats vectorisation.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from imwm_jax.render.canvas import band

Vector = tuple[jax.Array, ...]
TINY = 1e-12
SEAM = 1e-4  # Triangles overlap by this fraction, so that rounding opens no gap between them.


class Hit(NamedTuple):
    """Where a ray meets a shape: its `share` of the pixel, how far along, and the normal there."""

    share: jax.Array
    depth: jax.Array
    normal: Vector


def dot(a: Vector, b: Vector) -> jax.Array:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def along(origin: Vector, direction: Vector, distance: jax.Array) -> Vector:
    return tuple(o + distance * d for o, d in zip(origin, direction, strict=True))


def plane(origin: Vector, direction: Vector, size: Vector, width: jax.Array) -> Hit:
    """The top of the plane z = 0. A size of 0 is endless."""
    depth = -origin[2] / jnp.minimum(direction[2], -TINY)
    x, y, _ = along(origin, direction, depth)
    within = ((size[0] == 0) | (abs(x) <= size[0])) & ((size[1] == 0) | (abs(y) <= size[1]))
    zero = jnp.zeros_like(size[0])
    return Hit(jnp.float32(within & (direction[2] < 0)), depth, (zero, zero, zero + 1))


def capsule(origin: Vector, direction: Vector, size: Vector, width: jax.Array) -> Hit:
    """A radius round a stretch of the z axis. A sphere's stretch has no length."""
    # Depth and normal come from a shape one pixel fatter, which every ray with a share meets.
    radius, half, fat = size[0], size[1], size[0] + width
    nearest, gap, sine = _pass(origin, direction, half)
    depth = nearest - _chord(fat, gap) / sine
    height = jnp.clip(origin[2] + depth * direction[2], -half, half)
    centred = (origin[0], origin[1], origin[2] - height)
    nearest = -dot(centred, direction)
    depth = nearest - _chord(fat, along(centred, direction, nearest))
    normal = tuple(x / fat for x in along(centred, direction, depth))
    return Hit(band(jnp.sqrt(dot(gap, gap)), radius, width), depth, normal)


def cylinder(origin: Vector, direction: Vector, size: Vector, width: jax.Array) -> Hit:
    radius, half, fat = size[0], size[1], size[0] + width
    _, gap, _ = _pass(origin, direction, half)
    # Past either end, the outline is an ellipse.
    squared, cosine = dot(gap, gap) + TINY, jnp.maximum(direction[2] ** 2, 1e-4)
    beyond = gap[2] ** 2 / cosine
    level = jnp.sqrt(squared + beyond)
    slope = jnp.sqrt(squared + beyond * (1 + cosine) / cosine) / level

    nearest, gap, sine = _pass(origin, direction, jnp.inf)
    side = nearest - _chord(fat, gap) / sine
    lid = _entry(origin[2], direction[2], half + width)
    on_lid = _edge((side - lid) * abs(direction[2]), width)
    on_side = _edge((lid - side) * sine, width)
    x, y, _ = along(origin, direction, side)
    normal = on_side * x / fat, on_side * y / fat, -jnp.sign(direction[2]) * on_lid
    normal = tuple(n / (on_lid + on_side) for n in normal)  # type: ignore[assignment]
    return Hit(band(level, radius, width * slope), jnp.maximum(side, lid), normal)


def box(origin: Vector, direction: Vector, size: Vector, width: jax.Array) -> Hit:
    def share(i: int, j: int) -> jax.Array:
        """Seen along the ray, each axis has two outermost edges with the box between them."""
        offset = origin[i] * direction[j] - origin[j] * direction[i]
        reach = size[i] * abs(direction[j]) + size[j] * abs(direction[i]) + TINY
        return band(offset, reach, width * jnp.sqrt(direction[i] ** 2 + direction[j] ** 2) + TINY)

    entries = [_entry(o, d, s + width) for o, d, s in zip(origin, direction, size, strict=True)]
    depth = functools.reduce(jnp.maximum, entries)
    faces = [_edge((depth - t) * abs(d), width) for t, d in zip(entries, direction, strict=True)]
    normal = tuple(-jnp.sign(d) * f / sum(faces) for d, f in zip(direction, faces, strict=True))
    return Hit(jnp.minimum(share(0, 1), jnp.minimum(share(1, 2), share(2, 0))), depth, normal)


def ellipsoid(origin: Vector, direction: Vector, size: Vector, width: jax.Array) -> Hit:
    """A unit sphere, after dividing each axis by its radius."""
    origin, direction = (_divide(vector, size) for vector in (origin, direction))
    speed = jnp.sqrt(dot(direction, direction))
    direction = tuple(x / speed for x in direction)
    nearest = -dot(origin, direction)
    gap = along(origin, direction, nearest)
    distance, gradient = jnp.sqrt(dot(gap, gap) + TINY), _divide(gap, size)
    width = width * jnp.sqrt(dot(gradient, gradient) + TINY) / distance
    depth = nearest - _chord(jnp.ones_like(distance), gap)
    normal = _normalize(_divide(along(origin, direction, depth), size))
    return Hit(band(distance, 1.0, width), depth / speed, normal)


def mesh(origin: Vector, direction: Vector, triangles: jax.Array) -> Hit:
    """The nearest of two-sided `triangles` [T, 3, 3], by the Moller-Trumbore test on a thin ray."""

    def keep_nearer(nearest: tuple, triangle: jax.Array) -> tuple[tuple, None]:
        first, second = (tuple(vertex - triangle[0]) for vertex in triangle[1:])
        offset = tuple(a - b for a, b in zip(origin, triangle[0], strict=True))
        normal = _cross(first, second)
        determinant = -dot(direction, normal)
        inverse = 1 / jnp.where(determinant == 0, 1.0, determinant)
        u = dot(direction, _cross(second, offset)) * inverse
        v = dot(direction, _cross(offset, first)) * inverse
        depth = dot(offset, normal) * inverse
        is_inside = (jnp.minimum(u, v) >= -SEAM) & (u + v <= 1 + SEAM) & (determinant != 0)
        is_nearer = is_inside & (depth > 0) & (depth < nearest[0])
        hit = depth, *(jnp.sign(determinant) * x for x in _normalize(normal))
        return tuple(jnp.where(is_nearer, *pair) for pair in zip(hit, nearest, strict=True)), None

    zero = jnp.zeros_like(dot(origin, direction))
    (depth, *normal), _ = jax.lax.scan(keep_nearer, (zero + jnp.inf, zero, zero, zero), triangles)
    is_hit = jnp.isfinite(depth)
    return Hit(jnp.float32(is_hit), jnp.where(is_hit, depth, 0.0), tuple(normal))


def _cross(a: Vector, b: Vector) -> Vector:
    return tuple(a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1)))


def _divide(a: Vector, b: Vector) -> Vector:
    return tuple(x / y for x, y in zip(a, b, strict=True))


def _normalize(vector: Vector) -> Vector:
    return tuple(x * jax.lax.rsqrt(dot(vector, vector) + TINY**3) for x in vector)


def _pass(
    origin: Vector, direction: Vector, half: jax.Array | float
) -> tuple[jax.Array, Vector, jax.Array]:
    """Returns where a ray comes nearest to the z axis within `half`, the gap, and their sine."""
    flat = direction[0] ** 2 + direction[1] ** 2 + TINY
    passing = -(origin[0] * direction[0] + origin[1] * direction[1]) / flat
    height = jnp.clip(origin[2] + passing * direction[2], -half, half)
    centred = (origin[0], origin[1], origin[2] - height)
    nearest = -dot(centred, direction)
    return nearest, along(centred, direction, nearest), jnp.sqrt(flat)


def _chord(radius: jax.Array, gap: Vector) -> jax.Array:
    return jnp.sqrt(jnp.maximum(radius**2 - dot(gap, gap), 0.0))


def _entry(origin: jax.Array, direction: jax.Array, half: jax.Array) -> jax.Array:
    """Returns where a ray enters the slab within `half` of 0."""
    return -(origin * jnp.sign(direction) + half) / jnp.maximum(abs(direction), 1e-6)


def _edge(distance: jax.Array, width: jax.Array) -> jax.Array:
    """Returns how much a face counts at `distance` behind the one that was hit."""
    return jnp.clip(1 - distance / width, 0.0, 1.0)
