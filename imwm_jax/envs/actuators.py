"""The range of each control of a MuJoCo model."""

import mujoco
import numpy as np

UNBOUNDED = np.array([-np.inf, np.inf])


def get_control_limits(model: mujoco.MjModel) -> np.ndarray:
    """Returns [2, A] the limits that MuJoCo clips the controls to; infinite where it has none."""
    return np.where(model.actuator_ctrllimited, model.actuator_ctrlrange.T, UNBOUNDED[:, None])


def infer_control_bounds(model: mujoco.MjModel) -> np.ndarray:
    """Returns [2, A] each ctrlrange, or else what other ranges imply; infinite if none does."""
    return np.stack([_infer_range(model, index) for index in range(model.nu)], axis=1)


def _infer_range(model: mujoco.MjModel, index: int) -> np.ndarray:
    actuator = model.actuator(index)
    gain, bias, gear = actuator.gainprm[0], actuator.biasprm, actuator.gear[0]
    if actuator.ctrlrange[0] < actuator.ctrlrange[1]:
        return actuator.ctrlrange
    if actuator.dyntype[0] == mujoco.mjtDyn.mjDYN_MUSCLE:
        return np.array([0.0, 1.0])
    is_rate = actuator.dyntype[0] == mujoco.mjtDyn.mjDYN_INTEGRATOR
    if is_rate or actuator.gaintype[0] != mujoco.mjtGain.mjGAIN_FIXED or not gain or not gear:
        return UNBOUNDED

    position_range, force_range = _get_target_ranges(model, index)
    if actuator.biastype[0] == mujoco.mjtBias.mjBIAS_NONE:  # A motor: force = gain * control.
        ranges = [np.sort(force_range / gear / gain)]
        ranges += [np.sort(actuator.forcerange / gain)] if actuator.forcelimited[0] else []
        return np.array([max(x[0] for x in ranges), min(x[1] for x in ranges)])
    if actuator.biastype[0] == mujoco.mjtBias.mjBIAS_AFFINE and bias[1]:  # A position servo.
        return np.sort(-(bias[0] + bias[1] * gear * position_range) / gain)
    return UNBOUNDED


def _get_target_ranges(model: mujoco.MjModel, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the position and force ranges of the hinge, slide or tendon of an actuator."""
    kind, target = mujoco.mjtTrn(model.actuator_trntype[index]), model.actuator_trnid[index, 0]
    is_joint = kind in (mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT)
    scalar_joints = mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE
    if is_joint and mujoco.mjtJoint(model.jnt_type[target]) in scalar_joints:
        prefix = "jnt"
    elif kind == mujoco.mjtTrn.mjTRN_TENDON:
        prefix = "tendon"
    else:
        return UNBOUNDED, UNBOUNDED

    def get_range(name: str) -> np.ndarray:
        is_limited = getattr(model, f"{prefix}_{name}limited")[target]
        return getattr(model, f"{prefix}_{name}range")[target] if is_limited else UNBOUNDED

    return get_range(""), get_range("actfrc")
