"""MJX as a function of a state vector."""

import contextlib
import io
from typing import TypeAlias

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from imwm_jax.core.devices import exact
from imwm_jax.core.rewriting import staged

# MJX prints a notice that its optional Warp backend is absent, which would corrupt piped output.
with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx

Model: TypeAlias = mjx.Model


def put(model: mujoco.MjModel) -> Model:
    # MJX ties its arrays to a device. States would inherit that, and compile a step once more.
    return jax.tree.map(jnp.asarray, jax.device_get(mjx.put_model(model, impl="jax")))


@exact
def kinematics(model: Model, qpos: jax.Array) -> mjx.Data:
    """Returns data with the poses of the bodies, joints and sites."""
    return staged(mjx.kinematics, model, mjx.make_data(model, impl="jax").replace(qpos=qpos))


def data_of(model: Model, vector: jax.Array) -> mjx.Data:
    """Sets qpos, qvel, act and, if `vector` goes on, the solver's warm start. Computes nothing."""
    qpos, qvel, act, qacc = jnp.split(vector, np.cumsum([model.nq, model.nv, model.na]))
    # Fresh data in each step lets the compiler drop every field that the step does not need.
    data = mjx.make_data(model, impl="jax").replace(qpos=qpos, qvel=qvel, act=act)
    return data.replace(qacc_warmstart=qacc) if len(qacc) else data


@exact
def update_poses(model: Model, data: mjx.Data) -> mjx.Data:
    """Recomputes the poses of bodies and cameras, which `mjx.step` leaves one step behind."""
    return staged(lambda: mjx.camlight(model, mjx.com_pos(model, mjx.kinematics(model, data))))


@jax.jit  # The parity check, the simulator and its planners then share one trace.
@exact
def step(model: Model, vector: jax.Array, control: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the vector after one physics step, and the sensor values before it."""
    data = staged(mjx.step, model, data_of(model, vector).replace(ctrl=control))
    parts = [data.qpos, data.qvel, data.act, data.qacc]
    return staged(jnp.concatenate, parts)[: len(vector)].astype(vector.dtype), data.sensordata


def advance(model: Model, vector: jax.Array, control: jax.Array, substeps: int) -> jax.Array:
    """Holds `control` for `substeps` physics steps, from a `vector` as `data_of` takes it."""
    return jax.lax.fori_loop(0, substeps, lambda _, x: step(model, x, control)[0], vector)
