"""The Hopper kernels against the plain functions that define them."""

import contextlib

import jax
import numpy as np
import pytest

from benchmarks.kernel_cases import make_cases
from imwm_jax.core import devices

pytestmark = pytest.mark.usefixtures("unoptimised")

NAMES = ["mlp", "mlp_branch", "attention_branch_1", "attention_branch_2", "attention_branch_3"]


def compute_relative_error(actual, expected):
    actual, expected = np.float32(actual), np.float32(expected)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def select_kernel_runtime():
    """Returns a context in which kernels run: on a Hopper GPU, or else in Pallas's interpreter."""
    from jax.experimental.pallas import mosaic_gpu

    if devices.is_hopper(jax.devices()[0]):
        return contextlib.nullcontext()
    if jax.__version_info__ < (0, 12, 2):
        pytest.skip("the interpreter needs JAX 0.12.2; `make test-kernels` installs it")
    return mosaic_gpu.force_gpu_interpret_mode(mosaic_gpu.InterpretGPUParams(detect_races=False))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("row_count", "width", "partition"),
    # Padded rows; overlapping rows with split hidden units; a ring buffer that wraps.
    [(5, 64, (1, 1)), (70, 128, (1, 2)), (100, 192, (2, 1))],
)
def test_kernel_matches_reference(name, row_count, width, partition, monkeypatch):
    runtime = select_kernel_runtime()
    warpgroup_count, split_count = partition
    monkeypatch.setattr(
        "imwm_jax.ops.hopper_pipeline.choose_partition",
        lambda _, step_count: (warpgroup_count, split_count if step_count else 1),
    )
    operation, weights, inputs = make_cases(row_count, width, 256, head_count=2)[name]
    with runtime:
        actual = jax.block_until_ready(jax.jit(operation.kernel)(weights, inputs))
    for pair in zip(actual, operation.apply_reference(weights, inputs), strict=True):
        assert compute_relative_error(*pair) < 0.01
