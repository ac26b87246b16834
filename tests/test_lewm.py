"""LeWM's network and the import of its checkpoints."""

import json
import re
import runpy
import shutil
import sys
from unittest import mock

import chex
import jax
import jax.numpy as jnp
import lewm_numpy
import numpy as np
import pytest
from flax import nnx
from jax.flatten_util import ravel_pytree
from safetensors.numpy import load_file, save_file
from scipy import stats

import imwm_jax as iw
from benchmarks import inputs
from imwm_jax.core import devices
from imwm_jax.core.config import ModelConfig
from imwm_jax.core.context import Context
from imwm_jax.models.transformer import TransformerPredictor
from imwm_jax.nets import layers
from imwm_jax.nets.vit import ViT
from imwm_jax.ops.normalization import standardize

pytestmark = pytest.mark.usefixtures("unoptimised")

KEY = jax.random.key(0)
UNIT = {"action_mean": [0, 0], "action_std": [1, 1], "low": [-3, -3], "high": [3, 3]}


@pytest.fixture(scope="module")
def tensors(reference):
    return runpy.run_path(reference("lewm_weights.py"))["state_dict"]()


@pytest.fixture
def folder(reference, tmp_path):
    shutil.copy(reference("lewm_config.json"), tmp_path / "config.json")
    return tmp_path


@pytest.fixture(scope="module")
def published(reference, tensors, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lewm")
    shutil.copy(reference("lewm_config.json"), folder / "config.json")
    save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="module")
def agent(published):
    return iw.load_lewm(published, **UNIT)


def relative(found, expected):
    return np.abs(found - expected).max() / np.abs(expected).max()


@devices.exact
def test_latents_and_rollouts_match_the_original(agent, reference):
    expected = reference("lewm_expected.npz")
    latents = np.stack([agent.encode(frame) for frame in expected["frames"]])
    assert relative(latents, expected["latents"]) < 1e-4
    rollouts = jax.vmap(jax.vmap(agent.rollout, (None, 0)))(latents, expected["actions"])
    assert relative(rollouts, expected["rollouts"]) < 1e-4


@devices.exact
def test_latents_and_rollouts_match_numpy(platform, tmp_path):
    inputs.write_lewm(tmp_path / "lewm", "paper")
    tensors = load_file(tmp_path / "lewm/model.safetensors")
    agent, rng = iw.load_lewm(tmp_path / "lewm", **UNIT), np.random.default_rng(0)
    frame, actions = rng.integers(0, 256, (224, 224, 3), np.uint8), rng.normal(size=(25, 2))
    latent = lewm_numpy.encode(tensors, frame)
    assert relative(agent.encode(frame), latent) < 1e-4
    expected = lewm_numpy.roll_out(tensors, latent, actions.reshape(5, 10))
    assert relative(agent.rollout(latent, actions), expected) < 1e-4


@pytest.mark.slow
def test_bfloat16_trains_the_encoder_as_float32_does(platform):
    config = ModelConfig(image_size=16, patch=8, vit_width=64, vit_depth=3)
    net = jax.jit(lambda: ViT(config, nnx.Rngs(0)))()
    images = jax.random.normal(KEY, (4, 16, 16, 3))

    @jax.jit(static_argnums=1)
    @jax.grad
    def gradient(net, precision):
        return jax.vmap(layers.with_precision(net, precision).summarise)(images)[:, :8].sum()

    exact, rough = (ravel_pytree(gradient(net, name))[0] for name in layers.PRECISIONS)
    assert 0 < np.linalg.norm(rough - exact) < 0.03 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    "platform", ["cpu", pytest.param("default", marks=pytest.mark.slow)], indirect=True
)
def test_bfloat16_ranks_candidates_as_float32_does(agent, reference, platform):
    start, goal, _ = reference("lewm_expected.npz")["latents"]
    candidates = jax.random.normal(KEY, (128, 25, 2))
    exact, rough = (
        agent.planner("world_model", precision=name).score(start, goal, candidates).cost
        for name in ("float32", "bfloat16")
    )
    assert not np.array_equal(exact, rough)
    assert stats.spearmanr(exact, rough).statistic > 0.99


def test_the_newer_spelling_gives_the_same_model(agent, tensors, folder):
    renames = {
        r"encoder\.layer\.": "layers.",
        r"attention\.attention\.(.)\w+": r"attention.\1_proj",
        r"attention\.output\.dense": "attention.o_proj",
        r"intermediate\.dense": "mlp.fc1",
        r"output\.dense": "mlp.fc2",
    }
    for old, new in renames.items():
        tensors = {re.sub(old, new, name): tensor for name, tensor in tensors.items()}
    assert "encoder.layers.0.attention.q_proj.bias" in tensors
    save_file(tensors, folder / "model.safetensors")
    chex.assert_trees_all_equal(iw.load_lewm(folder, **UNIT), agent)


def test_torch_is_asked_for_weights_alone(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", torch := mock.Mock(**{"load.side_effect": OSError}))
    (folder / "weights.pt").touch()
    with pytest.raises(iw.InputError, match="truncated"):
        iw.load_lewm(folder, **UNIT)
    assert torch.load.call_args.kwargs["weights_only"] is True


def test_a_state_dict_loads_and_a_pickled_object_does_not(agent, tensors, folder):
    torch = pytest.importorskip("torch", reason="weights.pt needs the lewm extra")
    torch.save({name: torch.tensor(x) for name, x in tensors.items()}, folder / "weights.pt")
    chex.assert_trees_all_equal(iw.load_lewm(folder, **UNIT), agent)
    torch.save(torch.nn.Linear(2, 2), folder / "weights.pt")
    with pytest.raises(iw.InputError, match="more than plain tensors"):
        iw.load_lewm(folder, **UNIT)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t | {"encoder.pooler.dense.bias": np.zeros(3)}, "encoder.pooler.dense.bias"),
        (lambda t: {k: v for k, v in t.items() if k != "pred_proj.net.1.running_var"}, "variance"),
        (lambda t: t | {"encoder.layernorm.bias": np.zeros(3)}, "must have shape"),
        (lambda t: t | {"encoder.layernorm.bias": np.full(192, np.nan)}, "not finite"),
    ],
)
def test_every_tensor_is_accounted_for(tensors, folder, change, message):
    save_file(change(tensors), folder / "model.safetensors")
    with pytest.raises(iw.InputError, match=message):
        iw.load_lewm(folder, **UNIT)


def test_missing_pieces_are_named(folder):
    with pytest.raises(iw.InputError, match="action_mean, action_std"):
        iw.load_lewm(folder, task="two_room")
    with pytest.raises(iw.InputError, match=r"no model\.safetensors"):
        iw.load_lewm(folder, **UNIT)
    with pytest.raises(iw.InputError, match="no multiple of the 3"):
        iw.load_lewm(folder, **{name: [values[0]] * 3 for name, values in UNIT.items()})
    (folder / "model.safetensors").write_bytes(b"\x10" * 64)
    with pytest.raises(iw.InputError, match="truncated"):
        iw.load_lewm(folder, **UNIT)
    (folder / "config.json").write_text(json.dumps({"model_type": "vit"}))
    with pytest.raises(iw.InputError, match="not a LeWM configuration"):
        iw.load_lewm(folder, **UNIT)
    with pytest.raises(iw.InputError, match="No folder"):
        iw.load_lewm(folder / "absent", **UNIT)


def test_statistics_come_from_a_dataset_and_survive_saving(published, demonstrations, tmp_path):
    imported = iw.load_lewm(published, data=demonstrations)
    assert imported.record["task"] == "two_room"
    assert imported.model.space.deviation.tolist() == pytest.approx([0.87, 0.87], abs=0.03)
    imported.save(tmp_path / "checkpoint")
    chex.assert_trees_all_equal(iw.load(tmp_path), imported)
    with pytest.raises(iw.InputError, match="--base"):
        imported.planner("fast")
    with pytest.raises(iw.InputError, match="Crop"):
        imported.encode(np.zeros((48, 64, 3), np.uint8))


def plainly(model, latents, blocks):
    """The textbook computation of one window's last prediction, with nothing shared."""
    action = model.action_down(jax.nn.silu(model.action_up(model.action_squeeze(blocks))))
    x = latents + model.positions[: len(latents)]
    for layer in model.layers:
        a, b, c, d, e, f = jnp.split(layer.modulation(jax.nn.silu(action)), 6, axis=1)
        seen, net = layer.attention_norm(standardize(x, 1e-6) * (1 + b) + a), layer.attention
        qkv = [g(seen).reshape(len(x), net.heads, -1) for g in (net.query, net.key, net.value)]
        x += c * net.out(jax.nn.dot_product_attention(*qkv, is_causal=True).reshape(len(x), -1))
        x += f * layer.mlp(layer.mlp_norm(standardize(x, 1e-6) * (1 + e) + d))
    return model.head(model.norm(x[-1]))


@pytest.mark.parametrize(
    ("window", "history", "horizon"), [(3, 1, 1), (3, 1, 7), (3, 5, 4), (1, 1, 3), (2, 2, 4)]
)
def test_shared_work_changes_no_prediction(window, history, horizon, platform):
    sizes = {"depth": 3, "heads": 2, "head_size": 4, "mlp_size": 8, "projector_size": 8}
    config, rng = ModelConfig(latent_size=6, window=window, **sizes), np.random.default_rng(0)
    empty = jax.eval_shape(lambda: TransformerPredictor(config, 3, nnx.Rngs(0)))
    model = jax.tree.map(lambda x: jnp.float32(rng.normal(0.1, 0.5, x.shape)), empty)
    model.head.norm.variance = nnx.Param(jnp.ones(8))
    known, blocks = rng.normal(size=(history, 6)), rng.normal(size=(history - 1 + horizon, 3))
    found = model.rollout(Context(known, blocks[: history - 1]), blocks[history - 1 :])

    latents, step = np.concatenate([known, found]), jax.jit(plainly)
    spans = [slice(max(t - window, 0), t) for t in range(1, len(latents))]
    expected = np.stack([step(model, latents[span], blocks[span]) for span in spans])
    np.testing.assert_allclose(found, expected[history - 1 :], rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(model.one_step(latents[:-1], blocks), expected, rtol=1e-3, atol=1e-4)
