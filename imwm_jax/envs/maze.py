"""A point in a maze. Units are cells, with y down; the outer wall is row and column 0."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

from imwm_jax.core.trees import static
from imwm_jax.envs.base import State
from imwm_jax.envs.point import Wandering, heading
from imwm_jax.render.canvas import Canvas, to_frame

SPEED = 0.2
RADIUS = 0.2  # Of a square round the point that no wall enters.
# The first three layouts are D4RL's, and the last is ours.
LAYOUTS = {
    "maze_u": "... ##. ...",
    "maze_medium": "..##.. ..#... #...## ..#... .#..#. ...#..",
    "maze_large": "....#..... .##.#.#.#. ......#... .####.###. ..#.#..... #.#.#.#.## ..#...#...",
    "maze_giant": """
        .....#.......
        .###.#.###.#.
        .#...#.#...#.
        .#.###.#.###.
        .#.....#.....
        .#####.#####.
        ...#...#.....
        ##.#.###.####
        ...#.#...#...
        .###.#.###.#.
        .#...#.....#.
        .#.#######.#.
        ...........#.
    """,
}


class Maze(Wandering):
    """The point slides along walls."""

    layout: str = static()

    max_steps = 100
    tolerance = 0.5

    @property
    def walls(self) -> np.ndarray:
        """[columns, rows], so that a position indexes it."""
        inside = np.array([list(row) for row in self.layout.split()]).T == "#"
        return np.pad(inside, 1, constant_values=True)

    def _draw(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        start_key, action_key = jax.random.split(key)
        return _within(start_key, np.argwhere(~self.walls)), heading(action_key)

    def far_pair(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        cells = np.argwhere(~self.walls)
        lengths = shortest_path(cdist(cells, cells) == 1)
        start, goal = _within(key, cells[np.argwhere(lengths >= lengths.max() / 2)])
        return start, goal

    def _move(self, vector: jax.Array, action: jax.Array) -> jax.Array:
        for axis, along in enumerate(np.eye(2, dtype=np.float32)):
            side = jnp.sign(action[axis])
            front = vector + along * (SPEED * action + side * RADIUS)
            corners = (front + np.outer([-1, 1], 1 - along) * (RADIUS - 1e-3)).astype(int)
            blocked = jnp.asarray(self.walls)[corners[:, 0], corners[:, 1]].any()
            edge = jnp.where(blocked, jnp.floor(front[axis]) + (side < 0), front[axis])
            vector = vector.at[axis].set(edge - side * RADIUS)
        return vector

    def render(self, state: State, size: int = 64) -> jax.Array:
        canvas, half = _floor(self, size), max(self.walls.shape) / 2
        away = jnp.hypot(canvas.x + half - state.vector[0], half - canvas.y - state.vector[1])
        return to_frame(canvas.paint(canvas.band(away, 1.5 * RADIUS), (230, 30, 30)).channels)


def _within(key: jax.Array, cells: np.ndarray) -> jax.Array:
    """Picks one of `cells` [N, ..., 2], and a position inside each of its cells."""
    cell_key, place_key = jax.random.split(key)
    inside = jax.random.uniform(place_key, cells.shape[1:], minval=RADIUS, maxval=1 - RADIUS)
    return jax.random.choice(cell_key, cells) + inside


@functools.cache
def _floor(maze: Maze, size: int) -> Canvas:
    side = max(maze.walls.shape)
    free = np.pad(~maze.walls, [(0, side - n) for n in maze.walls.shape]).T
    with jax.ensure_compile_time_eval():
        canvas = Canvas.blank(side / 2, size).paint(1.0, (60, 60, 70))
        cover = jax.image.resize(np.kron(free, np.ones((32, 32))), (size, size), "bilinear")
        return canvas.paint(cover, (255, 255, 255))


def make(task: str) -> Maze:
    return Maze(LAYOUTS[task])
