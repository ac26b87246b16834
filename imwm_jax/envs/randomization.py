"""Versions of an MJX model with randomly scaled parameters."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from imwm_jax.core.ensemble import Ensemble, is_real, make_ensemble
from imwm_jax.core.errors import InputError, check_count, check_number, lookup
from imwm_jax.envs import physics

# A contact takes its pair's friction, or the larger of two geoms', so all share one factor.
FRICTION_FIELDS = ["geom_friction", "pair_friction"]
# A servo's set point is the ratio of its gain and bias.
ACTUATOR_FIELDS = ["actuator_gainprm", "actuator_biasprm"]
SCALED_TOGETHER = {"body_mass": ["body_mass", "body_inertia"]}
SCALED_TOGETHER |= {name: names for names in (FRICTION_FIELDS, ACTUATOR_FIELDS) for name in names}
MUSCLE_FORCE_COLUMNS = [2, 3]  # A muscle's other parameters are lengths and speeds.


def randomize_model(
    model: physics.Model, key: jax.Array, count: int, factors: Mapping[str, float]
) -> Ensemble:
    """Returns `count` models, with each field in `factors` scaled by 1 / factor to factor."""
    fields = {x.name: getattr(model, x.name) for x in model.fields()}
    fields = {name: x for name, x in fields.items() if isinstance(x, jax.Array) and is_real(x)}
    if not factors:
        raise InputError("Say what varies, such as randomised(key, 8, body_mass=1.5).")
    changes: list[dict] = [{} for _ in range(check_count("count", count))]
    for index, (name, factor) in enumerate(sorted(factors.items())):
        rows, names = (
            lookup("model field", name, fields).shape[:1],
            SCALED_TOGETHER.get(name, [name]),
        )
        if not any(isinstance(fields[x], jax.core.Tracer) or fields[x].any() for x in names):
            raise InputError(
                f"{name}={factor} would change nothing, because the model's {name} is zero "
                "everywhere. Give it a nominal value in the model."
            )
        shape = (count,) if name in FRICTION_FIELDS else (count, *rows)
        powers = jax.random.uniform(jax.random.fold_in(key, index), shape, minval=-1)
        for change, scale in zip(changes, check_number(name, factor, 1.0) ** powers, strict=True):
            for field in names:
                change[field] = _scale_rows(model, field, change.get(field, fields[field]), scale)
    for change in changes if "body_mass" in factors else []:
        mass = change["body_mass"]
        for body, parent in reversed(list(enumerate(model.body_parentid))[1:]):
            mass = mass.at[parent].add(mass[body])
        change["body_subtreemass"] = mass
    return make_ensemble([model.replace(**change) for change in changes])


def _scale_rows(model: physics.Model, field: str, values: jax.Array, scale: jax.Array) -> jax.Array:
    scaled = (values.T * scale).T
    if field not in ACTUATOR_FIELDS:
        return scaled
    is_muscle = model.actuator_gaintype == mujoco.mjtGain.mjGAIN_MUSCLE
    is_force = np.isin(np.arange(values.shape[1]), MUSCLE_FORCE_COLUMNS)
    return jnp.where(is_muscle[:, None] & ~is_force, values, scaled)
