"""The cases in pytorch-mppi."""

import functools
from pathlib import Path

import numpy as np
import torch
from pytorch_mppi.mppi import MPPI, MPPI_Batched

from benchmarks import inputs
from benchmarks.cases import Case, Contender, Setting

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def build(case: Case, setting: Setting, folder: Path) -> Contender:
    torch.compiler.reset()  # Each size gets kernels of its own, not ones for dynamic shapes.
    tensor = functools.partial(torch.as_tensor, device=DEVICE)
    weights = list(map(tensor, inputs.mlp_weights())) if case.model == "mlp" else None
    step = functools.partial(inputs.toy_step, torch, weights)
    starts, size = tensor(inputs.problems(case)[0]), inputs.action_shape(case)[1]
    high = torch.full((size,), inputs.LIMIT)
    kind = MPPI if case.problems == 1 else functools.partial(MPPI_Batched, num_envs=case.problems)
    solver = kind(
        step,
        inputs.toy_cost,
        starts.shape[1],
        torch.eye(size),
        num_samples=case.candidates,
        horizon=case.horizon,
        device=DEVICE,
        u_min=-high,
        u_max=high,
    )
    if setting.compiled:
        solver.compile(dynamic=False)

    @torch.inference_mode()
    def run() -> np.ndarray:
        solver.U = torch.zeros_like(solver.U)
        for _ in range(case.iterations):
            solver.command(starts.squeeze(0), shift_nominal_trajectory=False)
        return solver.U.reshape(case.problems, case.horizon, size).cpu().numpy()

    def costs(candidates: np.ndarray) -> np.ndarray:
        state, total = starts[:1].expand(len(candidates), -1), 0
        for action in tensor(candidates).unbind(1):
            state = step(state, action)
            total += inputs.toy_cost(state, action)
        return total.cpu().numpy()

    return Contender(run, costs)
