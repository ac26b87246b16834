"""The cases in stable-worldmodel."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from gymnasium.spaces import Box
from safetensors.torch import load_file
from stable_worldmodel.solver import CEMSolver, MPPISolver
from stable_worldmodel.wm.lewm import LeWM, module
from stable_worldmodel.wm.loss import SIGReg
from transformers import ViTConfig, ViTModel

from benchmarks import inputs
from benchmarks.cases import Case, Contender, Setting

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

torch.backends.cuda.matmul.allow_tf32 = True  # As JAX does by default.


class Shipped(torch.nn.Module):
    """The predictor of our Two-Room checkpoint, as a cost model."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        arrays = [torch.tensor(x) for x in np.load(folder / "shipped.npz").values()]
        self.mean, self.deviation, *self.weights = (x.to(DEVICE) for x in arrays)

    def predict(self, now: torch.Tensor, *rest: torch.Tensor) -> torch.Tensor:
        x = torch.cat([now, *rest], -1)
        for i in range(0, len(self.weights), 2):
            x = torch.addmm(self.weights[i], x.relu() if i else x, self.weights[i + 1])
        return now + x

    def get_cost(self, info: dict, candidates: torch.Tensor) -> torch.Tensor:
        now = before = info["emb"].flatten(0, 2)
        blocks = candidates.flatten(0, 1).unbind(1)
        for last, block in zip([0 * blocks[0], *blocks], blocks, strict=False):
            before, now = now, self.predict(now, now - before, last, block)
        return (now.view(*candidates.shape[:2], -1) - info["goal_emb"][:, :, 0]).square().sum(-1)


def lewm(folder: Path) -> LeWM:
    config = json.loads((folder / "config.json").read_text())
    size, hidden = config["predictor"]["input_dim"], config["projector"]["hidden_dim"]
    vit = ViTConfig(hidden_size=192, num_attention_heads=3, intermediate_size=768, patch_size=14)
    model = LeWM(
        ViTModel(vit, add_pooling_layer=False),
        module.Predictor(**config["predictor"]),
        module.Embedder(**config["action_encoder"]),
        *(module.MLP(x, hidden, size, torch.nn.BatchNorm1d) for x in (192, size)),
    )
    model.load_state_dict(load_file(folder / "model.safetensors"))
    return model.to(DEVICE)


def build(case: Case, setting: Setting, folder: Path) -> Contender:
    torch.compiler.reset()
    if case.solver == "train":
        return _training(case, setting, lewm(folder / case.model))
    dtype, (mean, deviation) = getattr(torch, setting.precision), (0, 1)
    if case.model == "shipped":
        model = Shipped(folder)
        model.register_parameter("dtype", torch.nn.Parameter(torch.zeros(())))
        mean, deviation = model.mean.cpu().numpy(), model.deviation.cpu().numpy()
    else:
        model = lewm(folder / case.model).to(dtype).eval()
        model.action_encoder.float().register_forward_hook(lambda *call: call[2].to(dtype))
    eager_cost = model.get_cost
    if setting.variant == "graphs":
        predict = torch.compile(model.predict, dynamic=False, mode="reduce-overhead")
        model.predict = lambda *arguments: predict(*arguments).clone()  # A replay overwrites it.
    elif setting.compiled:
        model.predict = torch.compile(model.predict, dynamic=False)
    if setting.variant == "rollout_graph":
        model.get_cost = _capture_cost(eager_cost)

    # With the latents given, its encoder does not run. `pixels` only gives the number of frames.
    starts, goals = (torch.tensor(x)[:, None] for x in inputs.problems(case))
    info = {"emb": starts, "goal_emb": goals, "pixels": starts[..., :1], "goal": starts[..., :1]}
    solver = _solver(case, model, case.problems if setting.batched else 1)

    def run() -> np.ndarray:
        with contextlib.redirect_stdout(None):
            blocks = solver.solve(dict(info))["actions"]
        return blocks.float().numpy().reshape(case.problems, -1, 2) * deviation + mean

    @torch.inference_mode()
    @torch.compiler.set_stance("force_eager")
    def costs(candidates: np.ndarray) -> np.ndarray:
        count = len(candidates)
        first = {k: x[:1, None].expand(1, count, 1, -1).to(DEVICE, dtype) for k, x in info.items()}
        blocks = torch.tensor((candidates - mean) / deviation).view(1, count, case.horizon, -1)
        return eager_cost(first, blocks.to(DEVICE, dtype))[0].float().cpu().numpy()

    return Contender(run, costs)


def _capture_cost(get_cost: Callable) -> Callable:
    """Replays a whole rollout as one CUDA graph, which the library does not do by itself."""
    graph, buffers = torch.cuda.CUDAGraph(), {}

    def replay(info: dict, candidates: torch.Tensor) -> torch.Tensor:
        if not buffers:  # Every solve has the same starts and goals, so only candidates change.
            buffers["candidates"] = candidates.clone()
            buffers["info"] = {name: x.clone() for name, x in info.items()}
            for _ in range(3):  # Compilation must finish before the capture.
                get_cost(dict(buffers["info"]), buffers["candidates"])
            with torch.cuda.graph(graph):
                buffers["costs"] = get_cost(dict(buffers["info"]), buffers["candidates"])
        buffers["candidates"].copy_(candidates)
        graph.replay()
        return buffers["costs"]

    return replay


def _solver(case: Case, model: torch.nn.Module, batch: int) -> CEMSolver | MPPISolver:
    budget = {"num_samples": case.candidates, "n_steps": case.iterations, "device": DEVICE}
    if case.solver == "cem":
        solver = CEMSolver(model, batch, topk=case.elites, **budget)
    else:
        solver = MPPISolver(model, batch, topk=None, temperature=1.0, **budget)
    plan = SimpleNamespace(horizon=case.horizon, action_block=inputs.BLOCK)
    solver.configure(action_space=Box(-1, 1, (case.problems, 2)), n_envs=case.problems, config=plan)
    return solver


def _training(case: Case, setting: Setting, model: LeWM) -> Contender:
    frames, blocks = (torch.tensor(x, device=DEVICE) for x in inputs.clips(case.problems))
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], device=DEVICE)
    optimiser, sigreg = torch.optim.AdamW(model.parameters(), 5e-5, fused=True), SIGReg().to(DEVICE)

    def losses() -> tuple[torch.Tensor, torch.Tensor]:
        pixels = ((frames / 255 - mean) / deviation).permute(0, 1, 4, 2, 3)
        with torch.autocast(DEVICE, torch.bfloat16, enabled=setting.precision == "bfloat16"):
            seen = model.encode({"pixels": pixels, "action": blocks})
            latents = seen["emb"]
            error = (model.predict(latents[:, :-1], seen["act_emb"]) - latents[:, 1:]).square()
            return error.mean(), sigreg(latents.transpose(0, 1))

    with torch.no_grad():
        first_error = losses()[0].float().cpu().numpy()[None]
    mode = "reduce-overhead" if setting.variant == "graphs" else None
    forward = torch.compile(losses, mode=mode) if setting.compiled else losses

    def run() -> np.ndarray:
        error, spread = forward()
        optimiser.zero_grad()
        (error + 0.09 * spread).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        return error.detach().float().cpu().numpy()

    return Contender(run, lambda _: first_error)
