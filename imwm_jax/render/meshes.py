"""The triangles of a MuJoCo model's meshes and height fields."""

import mujoco
import numpy as np

MAX_TRIANGLES = 2048  # Of one geom. Drawing takes time in proportion.
MIN_TRIANGLES = 32


def read_mesh(model: mujoco.MjModel, index: int) -> np.ndarray:
    """Returns triangles [T, 3, 3] in the geom's frame."""
    vertices = model.mesh_vert[model.mesh_vertadr[index] :][: model.mesh_vertnum[index]]
    faces = model.mesh_face[model.mesh_faceadr[index] :][: model.mesh_facenum[index]]
    return _simplify_mesh(vertices, faces)


def read_height_field(model: mujoco.MjModel, index: int) -> np.ndarray:
    """Returns triangles [T, 3, 3] of the upper surface, in the geom's frame."""
    field = model.hfield(index)
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in field.data.shape), indexing="ij")
    vertices = np.stack([x, y, field.data], axis=-1).reshape(-1, 3) * field.size[:3]
    column_count = field.data.shape[1]
    corners = np.arange(len(vertices)).reshape(-1, column_count)[:-1, :-1].reshape(-1, 1, 1)
    offsets = np.array([[0, 1, column_count + 1], [0, column_count + 1, column_count]])
    return _simplify_mesh(vertices, (corners + offsets).reshape(-1, 3))


def _simplify_mesh(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Merges the vertices in each cell of the finest grid that leaves few enough triangles."""
    triangles, resolution = vertices[faces], 64.0
    unit = (vertices - vertices.min(axis=0)) / (np.ptp(vertices, axis=0) + 1e-12)
    while len(triangles) > MAX_TRIANGLES:
        cell_ids = np.round(unit * resolution) @ [1, 2**8, 2**16]
        cells = np.unique(cell_ids, return_inverse=True)[1]
        means = np.stack([np.bincount(cells, x) / np.bincount(cells) for x in vertices.T], axis=1)
        merged = np.unique(np.sort(cells[faces], axis=1), axis=0)
        triangles, resolution = means[merged[np.diff(merged).all(axis=1)]], 0.85 * resolution
    # Meshes of one padded size share a compiled loop. No ray hits a triangle of zero area.
    padded_count = max(1 << (len(triangles) - 1).bit_length(), MIN_TRIANGLES)
    return np.pad(triangles, [(0, padded_count - len(triangles)), (0, 0), (0, 0)])
