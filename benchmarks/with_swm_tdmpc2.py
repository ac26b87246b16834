"""TD-MPC2's cases in stable-worldmodel."""

import contextlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_worldmodel.solver import MPPISolver
from stable_worldmodel.wm.tdmpc2 import TDMPC2, tdmpc2_forward
from stable_worldmodel.wm.tdmpc2.module import symlog

from benchmarks import inputs
from benchmarks.cases import CRITICS, Case, Contender, Setting
from benchmarks.with_swm import DEVICE


class Config(dict):
    __getattr__ = dict.__getitem__


def build(case: Case, setting: Setting, folder: Path) -> Contender:
    torch.compiler.reset()
    model = _model(case)
    if case.solver == "train":
        return _training(case, setting, model)
    state, score = symlog(torch.tensor(inputs.problems(case)[0])), model.eval().get_cost
    if setting.compiled:
        model.get_cost = torch.compile(score, dynamic=False)
    solver = MPPISolver(model, 1, case.candidates, 1.0, case.iterations, case.elites, 2.0, DEVICE)
    plan = SimpleNamespace(horizon=case.horizon, action_block=1)
    solver.configure(action_space=Box(-1, 1, (1, inputs.ACTIONS)), n_envs=1, config=plan)

    def run() -> np.ndarray:
        with contextlib.redirect_stdout(None):
            return solver.solve({"state": state})["actions"].numpy()

    @torch.inference_mode()
    def costs(candidates: np.ndarray) -> np.ndarray:
        return (
            score({"state": state}, torch.tensor(candidates, device=DEVICE)[None])[0].cpu().numpy()
        )

    return Contender(run, costs)


def _model(case: Case) -> TDMPC2:
    wm = Config(encoding={"state": 512}, enc_dim=256, mlp_dim=512, num_q=CRITICS[case.model])
    wm |= {"num_bins": 101, "vmin": -10, "vmax": 10, "tau": 0.01, "horizon": 3, "rho": 0.5}
    wm |= {"consistency_coef": 20, "reward_coef": 0.1, "value_coef": 0.1, "uncertainty_penalty": 0}
    model = TDMPC2(Config(wm=wm, extra_dims={"state": 24}, action_dim=inputs.ACTIONS))
    nets = {"encoder": [model.extra_encoders["state"]], "dynamics": [model.dynamics]}
    nets |= {"outcome": [model.reward], "policy": [model.pi]}
    nets |= {"critics": [*model.qs, *model.target_qs]}
    for name, kernels in inputs.tdmpc2_kernels().items():
        for net in nets[name]:
            for layer, kernel in zip(net, kernels, strict=False):
                layer.weight.data.copy_(torch.tensor(kernel.T))
                layer.dropout = None  # We have none.
    return model.to(DEVICE)


def _training(case: Case, setting: Setting, model: TDMPC2) -> Contender:
    arrays = (torch.tensor(x, device=DEVICE) for x in inputs.transitions(case))
    batch, logged = dict(zip(["state", "action", "reward"], arrays, strict=True)), {}
    batch["state"] = symlog(batch["state"])  # As our encoder does.
    host = SimpleNamespace(model=model, log_dict=lambda values, **_: logged.update(values))
    weights = [x for x in model.parameters() if x.requires_grad]
    optimiser = torch.optim.Adam(weights, 3e-4, fused=True)
    if setting.compiled:  # Its loss picks critics in Python, so each network is compiled apart.
        for net in [model.dynamics, model.reward, model.pi, *model.qs, *model.target_qs]:
            net.compile()

    def run() -> np.ndarray:
        optimiser.zero_grad()
        tdmpc2_forward(host, dict(batch), "train", model.cfg)["loss"].backward()
        torch.nn.utils.clip_grad_norm_(weights, 20.0)
        optimiser.step()
        return logged["train/reward"].detach().cpu().numpy()[None]

    first = run()
    return Contender(run, lambda _: first)
