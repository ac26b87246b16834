"""`from_mjcf` simulates what MuJoCo does, within the model's bounds, or refuses the model."""

import jax
import mujoco
import numpy as np
import pytest

import imwm_jax as iw
from imwm_jax.envs import parity, physics
from imwm_jax.envs.randomization import randomize_model

pytestmark = pytest.mark.usefixtures("unoptimised")

KEY = jax.random.key(0)
MOTOR = '<motor joint="x" ctrlrange="-1 1" {}/>'
PID = """<extension><plugin plugin="mujoco.pid"><instance name="pid">
  <config key="kp" value="30"/></instance></plugin></extension>"""
FLOOR = '<worldbody><geom name="floor" type="plane" size="1 1 1" pos="0 0 -0.049"/></worldbody>'


def make_xml(extra="", actuator=MOTOR.format(""), joint="", geom=""):  # noqa: B008
    return f"""<mujoco><option timestep="0.01"/>{extra}<worldbody><body>
      <joint name="x" type="slide" axis="1 0 0" {joint}/>
      <geom name="ball" size="0.05" mass="1" {geom}/></body></worldbody>
      <actuator>{actuator}</actuator></mujoco>"""


IGNORED = {
    "plugin": make_xml(PID, '<plugin joint="x" plugin="mujoco.pid" instance="pid"/>'),
    "actuator delay": make_xml(actuator=MOTOR.format('delay="0.2" nsample="30"')),
    "sensor delay": make_xml('<sensor><jointpos joint="x" delay="0.1" nsample="20"/></sensor>'),
    "actuator group": make_xml('<option actuatorgroupdisable="2"/>', MOTOR.format('group="2"')),
    "actuator armature": make_xml(actuator=MOTOR.format('armature="0.5"')),
    "actuator damping": make_xml(actuator=MOTOR.format('damping="2"')),
    "polynomial damping": make_xml(joint='damping="0 3"'),
    "polynomial stiffness": make_xml(joint='stiffness="0 0 50"'),
    "actearly": make_xml(
        actuator='<general joint="x" dyntype="filter" dynprm="0.05" actearly="true"/>'
    ),
    "ellipsoid fluid": make_xml('<option density="1000"/>', geom='fluidshape="ellipsoid"'),
}


@pytest.mark.parametrize("feature", IGNORED)
def test_a_feature_that_mjx_ignores_is_named(feature):
    with pytest.raises(iw.InputError, match=feature):
        iw.envs.from_mjcf(IGNORED[feature], goal={"x": 0.0})


@pytest.mark.parametrize(
    "feature",
    [x if x == "sensor delay" else pytest.param(x, marks=pytest.mark.slow) for x in IGNORED],
)
def test_the_rollout_check_finds_a_feature_that_is_not_listed(feature, monkeypatch):
    monkeypatch.setattr(parity, "check_features", lambda model: None)
    with pytest.raises(iw.InputError, match=r"without contacts, .*(joint x|sensor 0) differs"):
        iw.envs.from_mjcf(IGNORED[feature], goal={"x": 0.0})


@pytest.mark.slow
def test_the_rollout_check_covers_contacts(monkeypatch):
    monkeypatch.setattr(parity, "check_features", lambda model: None)
    xml = make_xml(FLOOR).replace("<joint", '<joint type="slide" axis="0 0 1" damping="50"/><joint')
    iw.envs.from_mjcf(xml, goal={"x": 0.0})
    with pytest.raises(iw.InputError, match="with contacts"):
        conveyor = xml.replace('type="plane"', 'type="plane" surfacevel="5 0 0 0 0 0"')
        iw.envs.from_mjcf(conveyor, goal={"x": 0.0})


def test_a_keyframe_sets_mocap_poses_controls_and_time_and_the_energy_flag_is_accepted():
    extra = """<option><flag energy="enable"/></option>
      <worldbody><body name="target" mocap="true"/></worldbody>
      <keyframe><key name="start" time="2" ctrl="0.5" mpos="1 2 3" mquat="0 1 0 0"/></keyframe>"""
    model = mujoco.MjModel.from_xml_string(make_xml(extra))
    env = iw.envs.from_mjcf(model, goal={"x": 0.0}, keyframe="start")
    data = env.data(env.start)
    assert (data.xpos[1].tolist(), data.xquat[1].tolist()) == ([1, 2, 3], [0, 1, 0, 0])
    assert data.time == 2 and data.ctrl == iw.make_sim_planner(env, horizon=2).space.mean == 0.5
    assert model.opt.enableflags and not model.body_pos.any()  # The caller's model is unchanged.


def test_missing_control_ranges_come_from_the_model_or_are_asked_for(monkeypatch):
    monkeypatch.setattr(parity, "check_rollout", lambda *_: None)
    actuators = """<general joint="x" gainprm="2" forcerange="-10 30"/>
      <motor joint="x" gear="-4"/> <position joint="x" kp="7" gear="2"/>
      <motor joint="x" ctrllimited="false" ctrlrange="1 3"/> <velocity joint="x"/>"""
    xml = make_xml(actuator=actuators, joint='range="-1 2" actuatorfrcrange="-80 40"')
    env = iw.envs.from_mjcf(xml, goal={"x": 0.0})
    assert env.low.tolist() == [-5, -10, -2, 1, -np.inf]
    assert env.high.tolist() == [15, 20, 4, 3, np.inf]
    with pytest.raises(iw.InputError, match=r"dimensions \[4\] are unbounded.*ctrlrange"):
        iw.make_sim_planner(env, horizon=2)


def test_randomization_scales_all_frictions_alike_and_keeps_a_servos_set_point():
    extra = FLOOR + '<contact><pair geom1="floor" geom2="ball"/></contact>'
    xml = make_xml(extra, '<position joint="x" kp="10" kv="2"/>')
    model = physics.put(mujoco.MjModel.from_xml_string(xml))
    members = randomize_model(model, KEY, 3, {"geom_friction": 2, "actuator_gainprm": 2}).members
    frictions = np.hstack([members.geom_friction[..., 0], members.pair_friction[..., 0]])
    assert np.ptp(frictions, axis=1).max() == 0 < np.ptp(frictions, axis=0).min()
    gains, biases = members.actuator_gainprm[:, 0, 0], members.actuator_biasprm[:, 0, 1]
    assert (gains == -biases).all() and np.ptp(gains) > 0
    with pytest.raises(iw.InputError, match="dof_damping=2 would change nothing"):
        randomize_model(model, KEY, 3, {"dof_damping": 2})
