"""Checks that MJX simulates a model as MuJoCo's C engine does. MJX ignores some features."""

import copy
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from imwm_jax.core.errors import InputError
from imwm_jax.envs import physics

EPISODE_COUNT, EPISODE_STEPS, HOLD_STEPS = 4, 24, 4
MAX_SPEED = 1e3  # An episode ends here, before MuJoCo reports that it diverged.
# A quantile of the error of one step, as a fraction of the typical change in one step.
SMOOTH_QUANTILE, SMOOTH_TOLERANCE = 0.9, 0.01
# The engines place the contact points of boxes and meshes differently.
CONTACT_QUANTILE, CONTACT_TOLERANCE = 0.5, 0.25
REMEDY = "Remove or replace that part of the model."

# Known causes, which a short rollout need not excite, with the model fields that are then nonzero.
IGNORED_FIELDS = {
    "actuator delay": ["actuator_delay"],
    "sensor delay or interval": ["sensor_delay", "sensor_interval"],
    "actuator armature": ["actuator_armature"],
    "actuator damping": ["actuator_damping", "actuator_dampingpoly"],
    "polynomial damping": ["dof_dampingpoly", "tendon_dampingpoly"],
    "polynomial stiffness": ["jnt_stiffnesspoly", "tendon_stiffnesspoly"],
    "contact adhesion": ["geom_adhesion", "pair_adhesion"],
    "surface velocity": ["geom_surfacevel"],
}
IGNORED_FEATURES: dict[str, Callable[[mujoco.MjModel], Any]] = {
    "a plugin": lambda m: (m.actuator_plugin >= 0).any() or (m.body_plugin >= 0).any(),
    "actearly": lambda m: (m.actuator_actearly & (m.actuator_actnum > 0)).any(),
    "a disabled actuator group (actuatorgroupdisable)": lambda m: any(
        0 <= group < 31 and m.opt.disableactuator >> group & 1 for group in m.actuator_group
    ),
    "the ellipsoid fluid model (fluidshape)": lambda m: (
        m.geom_fluid[:, 0].any() and (m.opt.density or m.opt.viscosity)
    ),
    "noslip_iterations": lambda m: m.opt.noslip_iterations,
}


def check_features(model: mujoco.MjModel) -> None:
    """Raises `InputError` if `model` uses a feature that MJX is known to ignore."""
    features = [name for name, is_used in IGNORED_FEATURES.items() if is_used(model)]
    for name, fields in IGNORED_FIELDS.items():
        features += [f"{name} ({field})" for field in fields if getattr(model, field).any()]
    if features:
        raise InputError(
            f"The model uses {', '.join(features)}, which MJX ignores, so it would simulate other "
            f"physics than MuJoCo. {REMEDY}"
        )


def check_rollout(model: mujoco.MjModel, start: np.ndarray, bounds: np.ndarray) -> None:
    """Raises `InputError` unless MJX reproduces the steps of random rollouts of `mj_step`.

    Each step starts from MuJoCo's state, so chaos does not amplify rounding.

    Args:
        model: one that `physics.put` accepts.
        start: a state vector, as `physics.data_of` takes it.
        bounds: [2, A] of the controls. They may be infinite.
    """
    model = copy.copy(model)
    # Solvers that stop early stop at different iterates.
    model.opt.iterations = max(model.opt.iterations, 50)
    model.opt.ls_iterations = max(model.opt.ls_iterations, 50)
    mjx_model = physics.put(model)

    vectors, controls, expected, in_contact = _record_rollouts(model, start, bounds, 0.0)
    if in_contact.any():
        actual = _replay_steps(model, mjx_model, vectors[in_contact], controls[in_contact])
        # A contact sensor depends on the placement of the points, so only the motion is compared.
        motion = slice(model.nv)
        _compare_steps(model, vectors, expected[in_contact, motion], actual[:, motion], True)

    # No distance is below this margin. Unlike the flag, it needs no second compilation.
    margins = {x: getattr(mjx_model, x) - 1e3 for x in ("geom_margin", "pair_margin")}
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    vectors, controls, expected, _ = _record_rollouts(model, start, bounds, 0.1)
    actual = _replay_steps(model, mjx_model.replace(**margins), vectors, controls)
    _compare_steps(model, vectors, expected, actual, False)


def _record_rollouts(
    model: mujoco.MjModel, start: np.ndarray, bounds: np.ndarray, position_std: float
) -> tuple[np.ndarray, ...]:
    """Returns each step's state vector, control, outputs, and whether it had a contact."""
    rng, rows = np.random.default_rng(0), []
    low = np.where(np.isfinite(bounds[0]), bounds[0], np.minimum(bounds[1], 1) - 2)
    high = np.where(np.isfinite(bounds[1]), bounds[1], low + 2)
    for _ in range(EPISODE_COUNT):
        data = mujoco.MjData(model)
        data.qpos, data.qvel, data.act, _ = np.split(start, np.cumsum(_get_sizes(model)))
        mujoco.mj_integratePos(model, data.qpos, rng.normal(size=model.nv), position_std)
        data.qvel += rng.normal(size=model.nv)
        for step in range(EPISODE_STEPS):
            if step % HOLD_STEPS == 0:
                data.ctrl = rng.uniform(low, high)
            before = _get_vector(data)
            mujoco.mj_step(model, data)
            outputs = _get_outputs(model, before, _get_vector(data), data.sensordata)
            rows.append((before, data.ctrl.copy(), outputs, data.ncon > 0))
            if np.abs(data.qvel).max() > MAX_SPEED:
                break
    return tuple(map(np.array, zip(*rows, strict=True)))


# Optimizing would take longer than the few calls do.
_step = jax.jit(
    lambda *operands: physics.step(*operands),
    compiler_options={"xla_backend_optimization_level": 0},
)


def _replay_steps(
    model: mujoco.MjModel, mjx_model: physics.Model, vectors: np.ndarray, controls: np.ndarray
) -> np.ndarray:
    rows = []
    for before, control in zip(vectors.astype(jnp.result_type(float)), controls, strict=True):
        after, sensors = jax.device_get(_step(mjx_model, before, np.float32(control)))
        rows.append(_get_outputs(model, before, after, sensors))
    return np.array(rows)


def _compare_steps(
    model: mujoco.MjModel,
    vectors: np.ndarray,
    expected: np.ndarray,
    actual: np.ndarray,
    is_contact: bool,
) -> None:
    quantile, tolerance = (
        (CONTACT_QUANTILE, CONTACT_TOLERANCE) if is_contact else (SMOOTH_QUANTILE, SMOOTH_TOLERANCE)
    )
    scale = np.sqrt(np.mean(expected**2, axis=0))
    # The floor is above float32's rounding of an output that hardly changes.
    scale += 1e-3 * scale[: model.nv].max() + 1e-4
    magnitudes = np.abs(vectors[:, model.nq : sum(_get_sizes(model))]).max(axis=0)[: len(scale)]
    scale[: len(magnitudes)] += 1e-4 * magnitudes
    errors = (
        np.quantile(np.nan_to_num(np.abs(actual - expected), nan=1e30), quantile, axis=0) / scale
    )
    index = int(errors.argmax())
    if errors[index] > tolerance:
        raise InputError(
            f"MJX simulates other physics than MuJoCo for this model: over one step "
            f"{'with' if is_contact else 'without'} contacts, {_name_outputs(model)[index]} "
            f"differs from mj_step's by {errors[index]:.0%} (tolerance {tolerance:.0%}). MJX "
            f"ignores or approximates a feature that acts on it. {REMEDY}"
        )


def _get_sizes(model: mujoco.MjModel) -> list[int]:
    return [model.nq, model.nv, model.na]


def _get_vector(data: mujoco.MjData) -> np.ndarray:
    return np.concatenate([data.qpos, data.qvel, data.act, data.qacc_warmstart])


def _get_outputs(
    model: mujoco.MjModel, before: np.ndarray, after: np.ndarray, sensors: np.ndarray
) -> np.ndarray:
    """Returns the changes of qvel and act, then the sensor values."""
    is_clock = np.repeat(model.sensor_type == mujoco.mjtSensor.mjSENS_CLOCK, model.sensor_dim)
    changes = (after - before)[model.nq : sum(_get_sizes(model))]
    return np.concatenate([changes, np.where(is_clock, 0, sensors)])  # A vector has no time.


def _name_outputs(model: mujoco.MjModel) -> list[str]:
    actuators = np.repeat(np.arange(len(model.actuator_actnum)), model.actuator_actnum)
    sensors = np.repeat(np.arange(model.nsensor), model.sensor_dim)
    return [
        *(f"the acceleration of joint {model.joint(i).name or i}" for i in model.dof_jntid),
        *(f"the activation of actuator {model.actuator(i).name or i}" for i in actuators),
        *(f"sensor {model.sensor(i).name or i}" for i in sensors),
    ]
