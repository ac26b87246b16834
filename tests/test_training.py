import dataclasses
import json
import resource
import shutil
import signal
import subprocess
import sys
import time

import chex
import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import TINY

import imwm_jax as iw
from imwm_jax.core.config import ModelConfig
from imwm_jax.data.windows import windows
from imwm_jax.methods import gate
from imwm_jax.models.model import Diagnostics
from imwm_jax.models.predictor import error_metric
from imwm_jax.models.sigreg import sigreg
from imwm_jax.runtime import clips, fit, latents, store
from imwm_jax.runtime.corpus import prepare

KEY = jax.random.key(0)


def test_an_interrupted_training_resumes_to_the_same_checkpoint(
    demonstrations, tiny_run, tmp_path, monkeypatch
):
    saves, save = [], store.save

    def dying_save(folder, *args):
        saves.append(folder)
        if len(saves) == 8:
            raise KeyboardInterrupt
        save(folder, *args)

    monkeypatch.setattr(store, "save", dying_save)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(store.Saves, "due", lambda self: True)
        iw.train(demonstrations, tmp_path, **TINY)
    assert [path.name for path in (tmp_path / "train_progress/encoder").iterdir()] == ["7"]

    steps, check = [], fit._check
    monkeypatch.setattr(fit, "_check", lambda stage, x: (steps.append(stage.name), check(stage, x)))
    resumed, whole = iw.train(demonstrations, tmp_path, **TINY), iw.load(tiny_run)
    assert steps.count("encoder") == steps.count("predictor") - 7
    chex.assert_trees_all_equal(resumed, whole)


@pytest.mark.slow
def test_kills_and_a_full_disk_change_nothing_in_the_result(demonstrations, tiny_run, tmp_path):
    out = shutil.copytree(tiny_run, tmp_path / "run")
    code = "from imwm_jax.runtime import store; store.SAVE_SECONDS, store.SAVE_RATIO = 0.05, 0\n"
    code += "from imwm_jax.cli.main import main; main()"
    train = [sys.executable, "-c", code, "train", f"--data={demonstrations}", f"--out={out}"]
    train += [f"--{name}={value}" for name, value in TINY.items()]

    def kill_at(pattern, *flags):
        with subprocess.Popen([*train, *flags], stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not list(out.glob(pattern)):
                time.sleep(0.002)
            process.kill()
        assert process.returncode == -signal.SIGKILL

    kill_at("train_progress/encoder/.partial-*", "--overwrite")  # In the middle of a save.
    chex.assert_trees_all_equal(iw.load(out / "checkpoint.replaced"), iw.load(tiny_run))
    with pytest.raises(iw.InputError, match=r"checkpoint\.replaced"):
        iw.load(out)
    kill_at("train_progress/predictor/[0-9]*")

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**17, limits[1]))  # The checkpoint is larger.
    try:
        with pytest.raises(OSError, match="Make room"):
            iw.train(demonstrations, out, **TINY)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not (out / "checkpoint").exists()
    chex.assert_trees_all_equal(iw.train(demonstrations, out, **TINY), iw.load(tiny_run))
    assert sorted(path.name for path in out.glob("[!.]*")) == ["checkpoint", "train_settings.json"]


def test_latents_are_encoded_once_for_each_encoder(demonstrations, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr(latents, "SHARD_ROWS", 300)
    monkeypatch.setattr("imwm_jax.data.dataset.READ_BYTES", 2**15)
    data, encoder = iw.load_dataset(demonstrations), iw.load(tiny_run).model.encoder
    frames = np.concatenate([data.read_frames(i, slice(None)) for i in range(len(data.lengths))])
    first = latents.encode(data, encoder, tmp_path)
    np.testing.assert_allclose(first, jax.jit(jax.vmap(encoder))(frames), atol=1e-3)
    halved = latents.encode(data, encoder.replace(scale=2 * encoder.scale), tmp_path)
    np.testing.assert_allclose(2 * halved, first, atol=1e-5)
    monkeypatch.setattr(iw.Dataset, "read_frames", None)
    np.testing.assert_array_equal(latents.encode(data, encoder, tmp_path), first)


def test_data_that_does_not_suit_a_base_is_named(two_room, tmp_path):
    for width, size, message in [(8, 3, "'actions' has 3 numbers"), (16, 2, "'pixels' has frames")]:
        frames = np.zeros((2, 30, 8, width, 3), np.uint8)
        data = iw.make_dataset(actions=np.zeros((2, 30, size)), pixels=frames)
        with pytest.raises(iw.InputError, match=message):
            iw.train(data, tmp_path, base=two_room)
    assert not list(tmp_path.iterdir())


def test_other_settings_never_replace_a_checkpoint(demonstrations, tiny_run):
    before = (tiny_run / "checkpoint/manifest.json").stat()
    with pytest.raises(iw.InputError, match="--overwrite"):
        iw.train(demonstrations, tiny_run, seed=1, **TINY)
    narrower = dataclasses.replace(iw.load_dataset(demonstrations), bounds=([0, 0], [1, 1]))
    with pytest.raises(iw.InputError, match="--overwrite"):
        iw.train(narrower, tiny_run, **TINY)
    iw.train(demonstrations, tiny_run, **TINY)
    assert (tiny_run / "checkpoint/manifest.json").stat().st_mtime_ns == before.st_mtime_ns


def test_the_bank_holds_training_episodes_only(demonstrations, tiny_run):
    agent, dataset = iw.load(tiny_run), iw.load_dataset(demonstrations)
    first_actions = jax.vmap(agent.model.space.from_blocks)(agent.model.guide.bank.blocks)[:, :8]
    chunks = np.lib.stride_tricks.sliding_window_view(dataset.actions, (8, 2))[:, 0]
    gaps = np.abs(np.asarray(first_actions)[:300, None] - np.nan_to_num(chunks)).max(axis=(2, 3))
    assert gaps.min(axis=1).max() < 1e-3  # The bank keeps float16.
    assert not set(gaps.argmin(axis=1)) & set(dataset.rows(agent.record["data"]["held_out"]))


@pytest.mark.slow
def test_lewms_objective_trains_on_a_file_that_names_no_task(demonstrations, tmp_path):
    path = shutil.copy(demonstrations, tmp_path / "foreign.h5")
    with h5py.File(path, "r+") as file:
        file.attrs.clear()
        file["action"][:] = 3 + file["action"][:] / 2
    model = {"encoder": "conv", "image_size": 16, "history": 1}
    steps = {"encoder_steps": 200, "predictor_steps": 200}
    agent = iw.train(path, tmp_path, **TINY | model | steps)
    curves, held_out = agent.record["curves"]["encoder"], agent.record["held_out"]
    assert curves["sigreg"][-1] < curves["sigreg"][0] / 2
    assert held_out["prediction_error"] < held_out["copy_last_error"]

    features = agent.encode(np.zeros((40, 40, 3), np.uint8))
    with pytest.raises(iw.InputError, match="height 40 and width 30"):
        agent.encode(np.zeros((40, 30, 3), np.uint8))
    plan = agent.planner("imwm", solver=iw.solvers.cem(32, 2))(KEY, features, features + 9)
    space = agent.model.space  # A box without zero.
    assert (space.low.tolist(), space.high.tolist()) == ([2.5, 2.5], [3.5, 3.5])
    assert 2.5 <= plan.actions.min() < plan.actions.max() <= 3.5
    with pytest.raises(iw.InputError, match="--task"):
        iw.evaluate(agent)


@pytest.mark.parametrize("chunk", [1, 100])
def test_the_pools_of_frames_cover_every_training_clip(
    demonstrations, tmp_path, monkeypatch, chunk
):
    demonstrations = shutil.copy(demonstrations, tmp_path / "chunked.h5")
    with h5py.File(demonstrations, "r+") as file:
        frames = file.pop("pixels")[:]
        file.create_dataset("pixels", data=frames, chunks=(chunk, 32, 32, 3), compression="lzf")
    monkeypatch.setattr(clips, "READ_BYTES", 2**15)
    monkeypatch.setattr(clips, "POOL_BYTES", 2**20)
    corpus = prepare(iw.load_dataset(demonstrations), ModelConfig(image_size=32), seed=0)
    source, found, expected = clips.Clips(corpus, horizon=1, batch=10**6, seed=0), set(), set()
    for step in range(8):
        pool = source(step)
        assert pool.observations.nbytes < 1.2 * 2**20
        cut = jax.device_get(jax.vmap(pool.cut)(pool.starts, pool.firsts))
        rows = zip(cut.context.latents, cut.blocks, cut.future, strict=True)
        found |= {b"".join(x.tobytes() for x in row) for row in rows}
    for episode in corpus.train:
        frames, actions = (
            corpus.dataset.read_frames(episode, slice(None)),
            corpus.actions([episode]),
        )
        for t in range(len(frames) - 5):
            expected.add(
                b"".join(x.tobytes() for x in (frames[t], actions[t : t + 5], frames[t + 5]))
            )
    assert found == expected


def test_a_base_stays_frozen_while_its_guide_trains(demonstrations, tiny_run, tmp_path):
    base = iw.load(tiny_run)
    base = base.replace(model=base.model.replace(guide=None))
    steps = {"intuition_steps": 20, "proposal_steps": 20}
    agent = iw.train(demonstrations, tmp_path, base=base, seed=1, **steps)
    chex.assert_trees_all_equal(agent.model.replace(guide=None), base.model)
    assert set(agent.record["curves"]) == {"intuition", "proposal"}
    assert agent.record["data"]["held_out"] == base.record["data"]["held_out"]  # At another seed.
    assert agent.planner("fast")(KEY, np.zeros(8), np.ones(8)).feasible
    with pytest.raises(iw.InputError, match="fixes latent_size"):
        iw.train(demonstrations, tmp_path / "other", base=base, latent_size=4)
    with pytest.raises(iw.InputError, match="another --out"):
        iw.train(demonstrations, tmp_path, base=tmp_path, overwrite=True)


def test_the_metric_shrinks_what_is_predicted_badly():
    class Still:
        def rollout(self, context, blocks):
            return context.latents

    noise = np.random.default_rng(0).normal(size=(500, 8)) * ([1.0] + [0.01] * 7)
    data = windows(noise, np.zeros((500, 1)), np.array([500]), 1, 1, 1)
    lengths = np.linalg.norm(error_metric(Still(), data.sample(KEY, 256)), axis=1)
    assert lengths[0] < 0.2 and (lengths[1:] > 0.95).all()


def test_a_collapsed_encoder_stops_training(demonstrations, tmp_path):
    path = shutil.copy(demonstrations, tmp_path / "still.h5")
    with h5py.File(path, "r+") as file:
        file["pixels"][:] = np.full(file["pixels"].shape, 255, np.uint8)
    with pytest.raises(iw.InputError, match="collapsed"):
        iw.train(path, tmp_path, **TINY)
    assert not (tmp_path / "checkpoint").exists()


def test_a_non_finite_loss_stops_training(tmp_path):
    data = windows(np.zeros(4), np.zeros((4, 1)), np.array([4]), 1, 1, 1)
    with pytest.raises(iw.InputError, match="no longer finite"):
        stage = fit.Stage("test", 50, 2, 1.0)
        fit.fit(stage, jnp.ones(()), lambda x, *_: (jnp.log(x), {}), lambda _: data, KEY, tmp_path)
    assert not list(tmp_path.iterdir())


def test_sigreg_follows_its_formula():
    latents = np.random.default_rng(0).normal(0.3, 2.0, (32, 2, 1))
    t = np.linspace(0, 3, 17)
    phases, gaussian = latents * t, np.exp(-(t**2) / 2)  # One dimension has one direction.
    gaps = (np.cos(phases).mean(axis=0) - gaussian) ** 2 + np.sin(phases).mean(axis=0) ** 2
    expected = 32 * 2 * np.trapezoid(gaps * gaussian, t).mean()
    assert sigreg(KEY, jnp.asarray(latents), directions=4) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("r_inv", "r_lag", "recipe"),
    [
        (0.049, 0.5, gate.WORLD_MODEL_ONLY),
        (0.5, 0.019, gate.WORLD_MODEL_ONLY),
        (0.051, 0.021, gate.INTUITION_DOMINANT),
        (0.5, 0.299, gate.INTUITION_DOMINANT),
        (0.051, 0.301, gate.BALANCED),
    ],
)
def test_the_gate_reads_diagnostics_alone(r_inv, r_lag, recipe):
    assert gate.gate(Diagnostics(r_inv, r_lag)) == recipe


def test_a_checkpoint_survives_saving_and_moving(tiny_run, tmp_path):
    agent = iw.load(tiny_run)
    agent.save(tmp_path / "a")
    chex.assert_trees_all_equal(iw.load((tmp_path / "a").rename(tmp_path / "b [é] 1")), agent)
    with pytest.raises(iw.InputError, match="already exists"):
        agent.save(tmp_path / "b [é] 1")


@pytest.mark.parametrize("damage", ["truncate", "remove", "flip"])
def test_damage_to_any_file_is_reported_or_harmless(tiny_run, tmp_path, damage):
    original, refused = iw.load(tiny_run), []
    files = [path for path in (tiny_run / "checkpoint").rglob("*") if path.is_file()]
    for number, file in enumerate(files):
        copy = shutil.copytree(tiny_run / "checkpoint", tmp_path / str(number))
        target, content = copy / file.relative_to(tiny_run / "checkpoint"), file.read_bytes()
        half = len(content) // 2
        flipped = bytes([content[half] ^ 1]) + content[half + 1 :]
        target.write_bytes(content[:half] + (flipped if damage == "flip" else b""))
        if damage == "remove":
            target.unlink()
        try:
            chex.assert_trees_all_equal(iw.load(copy), original)
        except iw.InputError as error:
            assert str(copy) in str(error)
            refused.append(file)
    assert max(files, key=lambda path: path.stat().st_size) in refused
    assert tiny_run / "checkpoint/manifest.json" in refused


def test_a_newer_format_and_a_missing_checkpoint_are_named(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(iw.InputError, match="Upgrade"):
        iw.load(tmp_path)
    with pytest.raises(iw.InputError, match=r"No checkpoint at.*two_room"):
        iw.load(tmp_path / "absent")
