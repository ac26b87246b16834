"""What a timing was measured on."""

import platform
from typing import Any

import jax

from imwm_jax.core import devices


def describe() -> dict[str, Any]:
    return {
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "cores": devices.cores(),
        "architecture": platform.machine(),
        "python": platform.python_version(),
        "jax": jax.__version__,
    }
