"""The scene renderer, against MuJoCo's own ray casting."""

import mujoco
import numpy as np
import pytest

import imwm_jax as iw

SIZE = 48
XML = """
<mujoco>
  <visual><headlight ambient="0.3 0.3 0.3" diffuse="0 0 0"/></visual>
  <asset>
    <mesh name="brick" scale=".4 .3 .2" vertex="0 0 0 1 0 0 0 1 0 1 1 0 0 0 1 1 0 1 0 1 1 1 1 1"/>
  </asset>
  <worldbody>
    <light type="directional" dir="0.3 0.2 -1" diffuse="0.7 0.7 0.7"/>
    <geom type="plane" size="0 0 1" rgba="1 1 1 1"/>
    <geom size="1" group="3"/>
    <body mocap="true" pos="0 -2 2"><camera name="moving" xyaxes="1 0 0 0 1 1.4"/></body>
    <body><freejoint/><geom type="sphere" size="0.25" rgba="1 0 0 1"/></body>
    <body><freejoint/><geom type="capsule" size="0.15 0.3" rgba="0 1 0 1"/></body>
    <body><freejoint/><geom type="cylinder" size="0.25 0.2" rgba="0 0 1 1"/></body>
    <body><freejoint/><geom type="box" size="0.3 0.2 0.15" rgba="1 1 0 1"/></body>
    <body><freejoint/><geom type="mesh" mesh="brick" rgba="0 1 1 1"/></body>
  </worldbody>
</mujoco>"""
MODEL = mujoco.MjModel.from_xml_string(XML)
SCENE = iw.make_scene(MODEL, "moving")


def cast(data, start, direction):
    geom, normal = np.zeros(1, np.int32), np.zeros(3)
    groups = np.uint8([1, 1, 1, 0, 0, 0])
    depth = mujoco.mj_ray(MODEL, data, start, direction, groups, 1, -1, geom, normal)
    return geom[0], start + depth * direction, normal


def traced(data):
    """Returns the geom and the colour of each pixel, by one thin ray."""
    geoms, frame = np.zeros((SIZE, SIZE), int), np.zeros((SIZE, SIZE, 3))
    places, sun = ((np.arange(SIZE) + 0.5) / SIZE * 2 - 1) * np.tan(np.pi / 8), -data.light_xdir[0]
    for row, column in np.ndindex(SIZE, SIZE):
        ray = data.cam_xmat[0].reshape(3, 3) @ [places[column], -places[row], -1]
        geom, point, normal = cast(data, data.cam_xpos[0], ray)
        shaded = geom == 0 and cast(data, point + 1e-4 * sun, sun)[0] > 0
        light = 0.3 + 0.7 * max(normal @ sun, 0) * (not shaded)
        geoms[row, column], frame[row, column] = geom, 255 * light * MODEL.geom_rgba[geom, :3]
    return geoms, frame


def scattered(seed):
    rng, data = np.random.default_rng(seed), mujoco.MjData(MODEL)
    places = rng.uniform([-0.7, -0.6, 0.5], [0.7, 0.6, 0.7], (5, 3))
    data.qpos = np.hstack([places, rng.normal(size=(5, 4))]).ravel()
    data.mocap_pos += rng.uniform(-0.2, 0.2, 3)
    mujoco.mj_forward(MODEL, data)
    return data


@pytest.mark.parametrize("seed", range(6))
def test_shapes_shading_and_shadows_match_thin_rays(seed):
    data = scattered(seed)
    (geoms, expected), frame = traced(data), np.asarray(SCENE.draw(data, SIZE))
    errors = np.abs(frame - expected).mean(axis=-1)
    assert frame.dtype == np.uint8 and errors.mean() < 9  # Outlines are soft on purpose.
    for geom in np.flatnonzero(np.bincount(geoms.ravel()) > 60):
        assert np.median(errors[geoms == geom]) < 15


def test_a_tenth_of_a_pixel_shows():
    data, centres = scattered(0), []
    data.qpos[:3] = 0, -0.9, 1.3
    for _ in range(3):
        data.qpos[0] += 0.002
        mujoco.mj_forward(MODEL, data)
        frame = np.asarray(SCENE.draw(data, SIZE), float)
        red = np.maximum(frame[..., 0] - frame[..., 1], 0)
        centres.append(red.sum(axis=0) @ np.arange(SIZE) / red.sum())
    assert (np.abs(np.diff(centres) - 0.09) < 0.04).all()


def compile_scene(body, asset="", camera=""):
    model = mujoco.MjModel.from_xml_string(f"""<mujoco><asset>{asset}</asset>
      <visual><headlight ambient="1 1 1" diffuse="0 0 0"/></visual>
      <worldbody><camera pos="0 0 2" {camera}/>{body}</worldbody></mujoco>""")
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    return model, data


def draw_red_mask(model, data):
    frame = np.asarray(iw.make_scene(model).draw(data, SIZE), int)
    return frame[..., 0] - frame[..., 2] > 127


def cast_rays(model, data):
    """Returns the geom index [SIZE, SIZE] of each pixel, in the frustum of MuJoCo's visualizer."""
    scene, camera = mujoco.MjvScene(model, 100), mujoco.MjvCamera()
    camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0
    mujoco.mjv_updateScene(model, data, mujoco.MjvOption(), None, camera, 7, scene)
    view, fractions = scene.camera[0], (np.arange(SIZE) + 0.5) / SIZE
    height = view.frustum_top - view.frustum_bottom
    xs = view.frustum_center + (view.frustum_width or height / 2) * (2 * fractions - 1)
    indices, index = np.zeros((SIZE, SIZE), int), np.zeros(1, np.int32)
    for row, column in np.ndindex(SIZE, SIZE):
        ray = np.array([xs[column], view.frustum_top - height * fractions[row], -view.frustum_near])
        mujoco.mj_ray(model, data, data.cam_xpos[0], ray, None, 1, -1, index, None)
        indices[row, column] = index[0]
    return indices


RED = 'rgba="1 0 0 1"'
BALL = f'<geom size="0.2" pos="0.05 0.1 -0.15" {RED}/>'
INTRINSICS = 'sensorsize="0.02 0.02" focal="0.05 0.025" principal="0.002 0.004" resolution="48 48"'
SCENES = {
    "mesh_contents": (
        f'{BALL}<body><freejoint/><geom type="mesh" mesh="ring" rgba="0 0 1 1"/></body>',
        '<mesh name="ring" builtin="supertorus" params="60 0.5 1 1" scale=".4 .4 .4"/>',
    ),
    "ellipsoid": (f'<geom type="ellipsoid" size="0.6 0.2 0.3" euler="0 20 30" {RED}/>',),
    "height_field": (
        f'{BALL}<geom type="hfield" hfield="slope" pos="0 0 -0.5" rgba="0 0 1 1"/>',
        '<hfield name="slope" nrow="2" ncol="3" size="1 1 1 1" elevation="0 0 1 0 .2 1"/>',
    ),
    "intrinsics": (BALL, "", INTRINSICS),
}


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("name", SCENES)
def test_the_visible_part_of_an_object_matches_thin_rays(name):
    model, data = compile_scene(*SCENES[name])
    expected, actual = cast_rays(model, data) == 0, draw_red_mask(model, data)
    assert expected.sum() > 40 and (expected ^ actual).sum() < 0.15 * expected.sum()


@pytest.mark.usefixtures("unoptimised")
def test_a_site_is_drawn_like_a_geom():
    geom, site = (draw_red_mask(*compile_scene(BALL.replace("geom", x))) for x in ("geom", "site"))
    assert geom.any() and (geom == site).all()


def test_mistakes_are_named():
    with pytest.raises(iw.InputError, match="Did you mean 'moving'"):
        iw.make_scene(MODEL, "movin")
    with pytest.raises(iw.InputError, match="no camera"):
        iw.make_scene(mujoco.MjModel.from_xml_string("<mujoco/>"))
    with pytest.raises(iw.InputError, match="size"):
        SCENE.draw(scattered(0), 10**6)
