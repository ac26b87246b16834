"""Reads what a scene needs from a MuJoCo model."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from imwm_jax.core.errors import InputError, check_count, lookup
from imwm_jax.render import meshes, shapes
from imwm_jax.render.scene import Geoms, Light, Scene

Kind = mujoco.mjtGeom
SHAPES = {
    Kind.mjGEOM_PLANE: shapes.plane,
    Kind.mjGEOM_SPHERE: shapes.capsule,
    Kind.mjGEOM_CAPSULE: shapes.capsule,
    Kind.mjGEOM_CYLINDER: shapes.cylinder,
    Kind.mjGEOM_BOX: shapes.box,
    Kind.mjGEOM_ELLIPSOID: shapes.ellipsoid,
}
Element = tuple[str, int]  # "geom" or "site", and the index among those
TEXELS = 256
GREY = np.array(
    [0.5, 0.5, 0.5, 1.0], np.float32
)  # MuJoCo's default, the only colour that a material beats.


def make_scene(model: mujoco.MjModel, camera: str | int = 0) -> Scene:
    """Prepares to draw the geoms and sites of groups 0 to 2, as MuJoCo does, from a camera."""
    if model.nflex or model.nskin:
        raise InputError(
            f"The model has {model.nflex} flexes and {model.nskin} skins, which cannot be drawn. "
            "Remove them, or draw with mujoco.Renderer."
        )
    if not model.ncam:
        raise InputError("The model has no camera. Add a <camera> to it.")
    if isinstance(camera, str):
        camera = lookup("camera", camera, {model.camera(i).name: i for i in range(model.ncam)})
    camera = check_count("camera", camera, least=0, most=model.ncam - 1)
    if model.cam_projection[camera] != mujoco.mjtProjection.mjPROJ_PERSPECTIVE:
        raise InputError("Only a perspective camera can be drawn from. Change its projection.")
    elements = [("geom", i) for i in range(model.ngeom)] + [("site", i) for i in range(model.nsite)]
    shown = [x for x in elements if _get_field(model, x, "group") < 3 and _colour(model, x)[3] > 0]

    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    mujoco.mj_camlight(model, data)
    still = (model.body_weldid == 0) & (model.body_mocapid[model.body_rootid] < 0)
    fixed = _grouped(model, [x for x in shown if still[_get_field(model, x, "bodyid")]])
    poses = jnp.asarray(data.xpos, jnp.float32), jnp.asarray(data.xmat, jnp.float32)

    lights = {i: _light(model, data, i) for i in range(model.nlight) if model.light_active[i]}
    suns = [i for i, x in lights.items() if x.position is None and model.light_castshadow[i]]
    sun = lights.pop(suns[0]) if suns else None
    head = model.vis.headlight
    ambient = bool(head.active) * head.ambient + model.light_active @ model.light_ambient
    skies = np.flatnonzero(model.tex_type == mujoco.mjtTexture.mjTEXTURE_SKYBOX)
    steady = still[model.cam_bodyid[camera]] and not model.cam_mode[camera]
    half_view, view_center = _get_frustum(model, camera)
    scene = Scene(
        fixed=tuple(geoms.placed(*poses) for geoms in fixed),
        moving=_grouped(model, [x for x in shown if not still[_get_field(model, x, "bodyid")]]),
        lights=tuple(lights.values()),
        sun=sun,
        headlight=bool(head.active) * head.diffuse.mean(),
        ambient=ambient.mean(),
        sky=_texture(model, skies[0]).mean(axis=(0, 1)) if len(skies) else jnp.zeros(3),
        half_view=half_view,
        view_center=view_center,
        pose=(data.cam_xpos[camera], data.cam_xmat[camera].reshape(3, 3)) if steady else None,
        camera=camera,
    )
    return jax.tree.map(
        lambda x: jnp.array(x, "int32" if x.dtype.kind == "i" else "float32"), scene
    )


def _get_frustum(model: mujoco.MjModel, camera: int) -> tuple[Any, Any]:
    """Returns the half size [2] and the center [2] of the image plane at a distance of 1."""
    if not model.cam_sensorsize[camera].all():
        return np.full(2, np.tan(np.radians(model.cam_fovy[camera]) / 2)), np.zeros(2)
    focal_length, principal_point = np.split(model.cam_intrinsic[camera], 2)
    return model.cam_sensorsize[camera] / 2 / focal_length, principal_point * [1, -1] / focal_length


def _get_field(model: mujoco.MjModel, element: Element, name: str) -> Any:
    return getattr(model, f"{element[0]}_{name}")[element[1]]


def _grouped(model: mujoco.MjModel, elements: list[Element]) -> tuple[Geoms, ...]:
    """Stacks the geoms of each shape. A plane stays alone, with its texture."""
    groups: dict[object, list[Geoms]] = {}
    for element in elements:
        geom = _geom(model, element)
        shape = geom.shape if geom.triangles is None else geom.triangles.shape
        groups.setdefault(element if shape is shapes.plane else shape, []).append(geom)
    return tuple(jax.tree.map(lambda *xs: np.concatenate(xs), *group) for group in groups.values())


def _geom(model: mujoco.MjModel, element: Element) -> Geoms:
    get = functools.partial(_get_field, model, element)
    kind, rotation = (
        Kind(get("type")),
        Rotation.from_quat(get("quat"), scalar_first=True).as_matrix(),
    )
    position, size, colour, triangles = get("pos"), get("size"), _colour(model, element), None
    if kind == Kind.mjGEOM_SPHERE:
        size = size * [1, 0, 0]
    if kind not in SHAPES:
        read = meshes.read_height_field if kind == Kind.mjGEOM_HFIELD else meshes.read_mesh
        triangles = read(model, get("dataid"))[None]

    texture, repeats, material = None, None, get("matid")
    picture = (
        model.mat_texid[material, mujoco.mjtTextureRole.mjTEXROLE_RGB] if material >= 0 else -1
    )
    if picture >= 0 and kind == Kind.mjGEOM_PLANE:
        by_size = (size[:2] > 0) & ~model.mat_texuniform[material]
        texture = _texture(model, picture)[None]
        repeats = model.mat_texrepeat[material, None] / (2 * np.where(by_size, size[:2], 1))
    elif picture >= 0:
        colour = colour * np.append(_texture(model, picture).mean(axis=(0, 1)), 1)
    parts: list = [np.array([x]) for x in (get("bodyid"), position, rotation, size, colour)]
    return Geoms(*parts, shape=SHAPES.get(kind, shapes.mesh)).replace(  # type: ignore[misc]
        texture=texture, repeats=repeats, triangles=triangles
    )


def _colour(model: mujoco.MjModel, element: Element) -> np.ndarray:
    own, material = _get_field(model, element, "rgba"), _get_field(model, element, "matid")
    return model.mat_rgba[material] if material >= 0 and (own == GREY).all() else own


def _texture(model: mujoco.MjModel, number: int) -> np.ndarray:
    shape = model.tex_height[number], model.tex_width[number], model.tex_nchannel[number]
    texels = model.tex_data[model.tex_adr[number] :][: np.prod(shape)].reshape(shape)
    image = Image.fromarray(texels if shape[2] > 1 else texels[..., 0]).convert("RGB")
    return np.asarray(image.resize((TEXELS, TEXELS), Image.Resampling.BILINEAR)) / 255


def _light(model: mujoco.MjModel, data: mujoco.MjData, number: int) -> Light:
    kind, types = model.light_type[number], mujoco.mjtLightType
    spot = kind == types.mjLIGHT_SPOT and model.light_cutoff[number] <= 90  # OpenGL has no wider.
    return Light(
        strength=model.light_diffuse[number].mean(),
        direction=tuple(data.light_xdir[number]),
        position=None if kind == types.mjLIGHT_DIRECTIONAL else tuple(data.light_xpos[number]),
        cutoff=np.cos(np.radians(model.light_cutoff[number] if spot else 180)),
        exponent=spot * model.light_exponent[number],
    )
