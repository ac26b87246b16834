"""Cube's two MuJoCo models, made from OGBench's robot: one to move, and one to look at."""

import importlib.util
from pathlib import Path

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from imwm_jax.core.errors import InputError

Kind, Off = mujoco.mjtGeom, mujoco.mjtDisableBit
SUBSTEPS = 10
ORIGINAL_TICK = 0.002
GAINS = (4500, 4500, 4500, 2000, 2000, 500)
GRASP = 0.445  # The fingers' angle when they hold the cube by two faces.
# Three balls for each pad, across and along it from the middle of its upper half.
PAD = ((-0.007, 0.00675), (0.007, 0.00675), (0.0, -0.012))
CONTACT = {"solref": [0.01, 1], "solimp": [0.97, 0.97, 0.001, 0.5, 2]}
FRICTION = 1.0  # The pads have 0.7, but balls then drop the cube more often than flat pads do.
PURPLE, RED = (0.61, 0.28, 0.82, 1), (0.96, 0.26, 0.33, 1)


def dynamics() -> mujoco.MjModel:
    """The arm, a hinge for each finger and the cube, with 12 contacts in place of 659."""
    spec, gripper = _read("universal_robots_ur5e/ur5e.xml"), _read("robotiq_2f85/2f85.xml")
    _remove(spec, *spec.geoms, *spec.meshes, *spec.lights, *spec.keys)
    for servo, gain in zip(spec.actuators, GAINS, strict=True):
        servo.gainprm[0], servo.biasprm[1] = gain, -gain
        servo.forcerange *= 1.5  # Makes up for the armature below while a servo is at its limit.

    flange, base = spec.site("attachment_site"), gripper.body("base")
    mount = flange.parent.add_body(pos=flange.pos, quat=flange.quat)
    hand = mount.add_body(pos=base.pos + base.parent.pos, quat=base.quat)
    _weigh(hand, 1.04, base.ipos, (1e-3, 1e-3, 4e-4))
    hand.add_site(name="pinch", pos=gripper.site("pinch").pos)
    spec.worldbody.add_geom(name="floor", type=Kind.mjGEOM_PLANE, size=[1, 1, 1])
    _add_cube(spec)
    _touch(spec, "floor", "cube")
    for side in ("right", "left"):
        _add_finger(spec, hand, gripper, side)
    spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1="right", name2="left", **CONTACT)
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0

    # The original's implicit step acts like this much armature. With it, explicit steps of more
    # than twice the length follow the same path, and the contact solver knows of it too.
    for servo in spec.actuators:
        spec.joint(servo.target).armature -= ORIGINAL_TICK * servo.biasprm[2]
    option = spec.option
    option.timestep, option.integrator = 0.05 / SUBSTEPS, mujoco.mjtIntegrator.mjINT_EULER
    option.cone, option.impratio = gripper.option.cone, gripper.option.impratio
    option.iterations, option.ls_iterations = 3, 6
    option.disableflags |= Off.mjDSBL_LIMIT | Off.mjDSBL_EULERDAMP
    return spec.compile()


def looks() -> tuple[mujoco.MjModel, mujoco.MjModel]:
    """Returns the scene with all 21 coordinates, and its bare bodies for kinematics."""
    spec, gripper = _read("floor_wall.xml"), _read("robotiq_2f85/2f85.xml")
    arm = _read("universal_robots_ur5e/ur5e.xml")
    # The arm's meshes are cut up by colour, so its collision capsules stand in better than boxes.
    _remove(
        arm, *(geom for geom in arm.geoms if geom.meshname), *arm.meshes, *arm.lights, *arm.keys
    )
    arm.body("base").add_geom(type=Kind.mjGEOM_CYLINDER, size=[0.072, 0.04, 0], pos=[0, 0, 0.04])
    for geom in arm.geoms:
        link = geom.size[1] > 0.1 or geom.parent.name == "wrist_3_link"
        geom.group, geom.material = 2, "linkgray" if link else "jointgray"
    _remove(gripper, *(g for g in gripper.geoms if g.group != 2 or g.meshname == "silicone_pad"))
    _remove(gripper, *gripper.body("base").geoms, *gripper.body("base_mount").geoms)
    palm = {"size": [0.0375, 0.038, 0], "pos": [0, 0, 0.028], "rgba": PURPLE, "group": 2}
    gripper.body("base").add_geom(type=Kind.mjGEOM_CYLINDER, **palm)
    for name in ("black", "pad_gray"):
        gripper.material(name).rgba = PURPLE
    for part in (spec, arm):
        part.option = gripper.option  # Attaching warns of differing options.
    arm.attach(gripper, site=arm.site("attachment_site"), prefix="gripper/")
    spec.attach(arm, frame=spec.worldbody.add_frame(), prefix="arm/")
    _add_cube(spec)
    spec.worldbody.add_camera(pos=[1.053, -0.014, 0.639], xyaxes=[0, 1, 0, -0.628, 0.001, 0.778])
    scene = _replace_meshes_with_boxes(spec.compile())
    _remove(spec, *(g for g in spec.geoms if g.name != "cube"), *spec.meshes, *spec.materials)
    _remove(spec, *spec.textures, *spec.equalities, *spec.actuators, *spec.tendons)
    return scene, spec.compile()


def _replace_meshes_with_boxes(model: mujoco.MjModel) -> mujoco.MjModel:
    """The task's frames show the fingers' links as their bounding boxes, and no sites."""
    for index in np.flatnonzero(model.geom_type == Kind.mjGEOM_MESH):
        geom, (center, half_size) = model.geom(index), np.split(model.geom_aabb[index], 2)
        geom.pos += Rotation.from_quat(geom.quat, scalar_first=True).as_matrix() @ center
        geom.type, geom.size = int(Kind.mjGEOM_BOX), half_size
    model.site_rgba[:, 3], model.site_matid[:] = 0, -1
    return model


def _add_finger(
    spec: mujoco.MjSpec, hand: mujoco.MjsBody, gripper: mujoco.MjSpec, side: str
) -> None:
    """A finger is a parallelogram, so its pad goes round a circle. One hinge does the same."""
    link, follower, pad = (gripper.body(f"right_{x}") for x in ("spring_link", "follower", "pad"))
    pivot = link.pos + pad.pos + gripper.geom("right_pad1").pos - [0, 0, 0.0014]
    turned = gripper.body(f"{side}_spring_link")
    finger = hand.add_body(pos=pivot * [1, np.sign(turned.pos[1]), 1], quat=turned.quat)
    _weigh(finger, 0.005, follower.pos, (1e-6, 1e-6, 1e-6))
    spring = gripper.joint("right_spring_link_joint")
    joint = {"stiffness": spring.stiffness, "springref": spring.springref, "damping": 0.1}
    finger.add_joint(name=side, axis=[1, 0, 0], armature=0.0071, limited=False, **joint)

    upright = Rotation.from_rotvec([-GRASP, 0, 0])  # The pad is parallel where it matters.
    for number, (across, along) in enumerate(PAD):
        position = follower.pos + upright.apply([across, 0, along])
        finger.add_geom(name=f"{side}{number}", size=[0.004, 0, 0], pos=position)
        _touch(spec, f"{side}{number}", "cube")
    _touch(spec, "floor", f"{side}0")

    both = gripper.actuators[0]
    spec.add_actuator(
        target=side,
        trntype=mujoco.mjtTrn.mjTRN_JOINT,
        biastype=both.biastype,
        **{name: getattr(both, name) / 2 for name in ("gainprm", "biasprm", "forcerange")},
    )


def _add_cube(spec: mujoco.MjSpec) -> None:
    cube = spec.worldbody.add_body()
    cube.add_freejoint()
    cube.add_geom(name="cube", type=Kind.mjGEOM_BOX, size=[0.02] * 3, density=1240, rgba=RED)


def _touch(spec: mujoco.MjSpec, first: str, second: str) -> None:
    spec.add_pair(geomname1=first, geomname2=second, friction=[FRICTION] * 2 + [0] * 3, **CONTACT)


def _weigh(body: mujoco.MjsBody, mass: float, centre: np.ndarray, inertia: tuple) -> None:
    body.mass, body.ipos, body.inertia, body.explicitinertial = mass, centre, inertia, True


def _remove(spec: mujoco.MjSpec, *elements: object) -> None:
    for element in elements:
        spec.delete(element)


def _read(name: str) -> mujoco.MjSpec:
    package = importlib.util.find_spec("ogbench")  # Importing it would load a renderer.
    if package is None:
        raise InputError("Cube needs the package ogbench. Install imwm-jax with its [cube] extra.")
    folder = Path(str(package.origin)).parent / "manipspace" / "descriptions"
    return mujoco.MjSpec.from_file(str(folder / name))
