"""Perturbations of the masses and friction of MuJoCo models and Gymnasium's classic control tasks."""

import sys
from typing import Any

import numpy as np

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.envs.borrowed_env import validate_not_borrowed
from rlvisitor.analysis.envs.space_specs import Env

CLASSIC_CONTROL_PACKAGE = "gymnasium.envs.classic_control."
# By class, the attributes that `step` reads, each with the power of the mass that it is proportional to.
# A mountain car has no mass attribute: its `force` or `power` is the engine's acceleration.
MASS_EXPONENTS = {
    "CartPoleEnv": {"masscart": 1, "masspole": 1, "total_mass": 1, "polemass_length": 1},
    "PendulumEnv": {"m": 1},
    "AcrobotEnv": {"LINK_MASS_1": 1, "LINK_MASS_2": 1, "LINK_MOI": 1},
    "MountainCarEnv": {"force": -1},
    "Continuous_MountainCarEnv": {"power": -1},
}


def scale_mass(env: Env, scale: float) -> Env:
    """Multiply every mass and moment of inertia of `env` by `scale`, in place."""
    validate_not_borrowed(env)
    if (model := _find_mujoco_model(env)) is not None:
        import mujoco

        model.body_mass[:] *= scale
        model.body_inertia[:] *= scale
        # Recomputes the subtree masses and the constraint solver's weights. It overwrites its `MjData`.
        mujoco.mj_setConst(model, mujoco.MjData(model))
    elif class_name := _find_classic_control_class(env):
        for name, exponent in MASS_EXPONENTS[class_name].items():
            setattr(env.unwrapped, name, getattr(env.unwrapped, name) * scale**exponent)
    else:
        raise VisitorError("the environment is neither a MuJoCo model nor a classic control task")
    return env


def scale_friction(env: Env, scale: float) -> Env:
    """Multiply the sliding, torsional and rolling friction of every contact by `scale`, in place."""
    validate_not_borrowed(env)
    if _find_classic_control_class(env):
        raise VisitorError("the classic control tasks model no friction")
    if (model := _find_mujoco_model(env)) is None:
        raise VisitorError("the environment is not a MuJoCo model")
    if not _has_frictional_contacts(model):
        raise VisitorError("the MuJoCo model has no contacts with friction")
    # A contact uses the larger coefficient of its two geoms, so all of them must be scaled.
    model.geom_friction[:] *= scale
    model.pair_friction[:] *= scale
    return env


def _find_mujoco_model(env: Env) -> Any:
    mujoco, model = sys.modules.get("mujoco"), getattr(env.unwrapped, "model", None)
    return model if mujoco and isinstance(model, mujoco.MjModel) else None


def _find_classic_control_class(env: Env) -> str | None:
    names = (
        cls.__name__
        for cls in type(env.unwrapped).__mro__
        if cls.__module__.startswith(CLASSIC_CONTROL_PACKAGE)
    )
    return next((name for name in names if name in MASS_EXPONENTS), None)


def _has_frictional_contacts(model: Any) -> bool:
    """Return whether geoms of different bodies can collide with `condim` above 1, which is frictionless."""
    can_collide = (model.geom_contype[:, None] & model.geom_conaffinity) != 0
    can_collide &= model.geom_bodyid[:, None] != model.geom_bodyid
    has_friction = np.maximum.outer(model.geom_condim, model.geom_condim) > 1
    return bool((can_collide & has_friction).any() or (model.pair_dim > 1).any())
