"""Concurrent jobs, resumed jobs and full disks."""

import errno
import os
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import TINY
from flax import linen, nnx
from jax.tree_util import Partial

import imwm_jax as iw
from imwm_jax import safety
from imwm_jax.cli import startup
from imwm_jax.core import files
from imwm_jax.runtime import collect, folders, latents, store

pytestmark = pytest.mark.usefixtures("unoptimised")


def test_a_second_job_cannot_enter_a_directory_in_use(demonstrations, two_room, tmp_path):
    jobs = [
        lambda: iw.train(demonstrations, tmp_path, overwrite=True, **TINY),
        lambda: iw.run("two_room", tmp_path, overwrite=True),
        lambda: iw.evaluate(two_room, out=tmp_path),
        lambda: safety.learn_in_rounds(None, None, folder=tmp_path),
    ]
    with ThreadPoolExecutor(1) as other_thread:
        with folders.claim_training(tmp_path, {"seed": 1}, overwrite=False):
            for job in jobs:
                with pytest.raises(iw.InputError, match="Another job"):
                    other_thread.submit(job).result()
        rows = {"x": np.zeros(1)}
        other_thread.submit(
            safety.learn_in_rounds, lambda *_: rows, lambda *_: None, 1, tmp_path
        ).result()


def test_two_writers_of_one_path_keep_their_drafts(tmp_path):
    with files.staged(tmp_path / "shard") as draft:
        draft.write_text("first")
        files.write_text(tmp_path / "shard", "second")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


def test_collect_keeps_a_file_that_another_job_wrote_meanwhile(tmp_path, monkeypatch):
    def generate_columns(*_):
        (tmp_path / "data.h5").write_text("the other job's")
        yield {"ep_len": np.array([3])}

    monkeypatch.setattr(collect, "_columns", generate_columns)
    with pytest.raises(iw.InputError, match="already exists"):
        iw.collect("two_room", 1, tmp_path / "data.h5")
    assert (tmp_path / "data.h5").read_text() == "the other job's"


def test_a_save_is_synced_before_the_older_one_is_deleted(tmp_path, monkeypatch):
    saves, synced = store.Saves(tmp_path), set()
    saves.add(1, {"x": np.ones(2)}, {})

    def record_sync(descriptor):
        assert (tmp_path / "1").exists()
        synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", record_sync)
    saves.add(2, {"x": np.ones(2)}, {})
    assert {path.stat().st_ino for path in [tmp_path, *tmp_path.rglob("*")]} <= synced


def run_with_file_size_limit(byte_count, arguments):
    """A write past the limit fails as one on a full disk does, and needs no mount."""
    code = f"""import resource
from imwm_jax.cli.main import main
resource.setrlimit(resource.RLIMIT_FSIZE, ({byte_count}, {byte_count}))
main()"""
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, "-B", "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["collect", "train"])
def test_a_failed_write_gives_one_message_and_the_job_resumes(command, demonstrations, tmp_path):
    out, flags = tmp_path / "out", ["--task=two_room", "--episodes=24", "--image_size=32"]
    if command == "train":
        flags = [f"--data={demonstrations}", *(f"--{name}={x}" for name, x in TINY.items())]
    result = run_with_file_size_limit(4000, [command, f"--out={out}", *flags])
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert os.strerror(errno.EFBIG) in result.stderr.splitlines()[-1]
    assert result.stderr.count("imwm: ") == 1 and not list(tmp_path.rglob(".partial*"))
    if command == "train":
        assert iw.train(demonstrations, out, **TINY).record["curves"]
    else:
        iw.collect("two_room", 24, out, image_size=32)


def test_partial_entries_leave_the_compilation_cache(tmp_path):
    for name in ("whole-cache", "whole-atime", "partial-cache"):
        (tmp_path / name).touch()
    startup._remove_partial_entries(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"whole-cache", "whole-atime"}


def test_a_host_encodes_a_cached_shard_that_another_host_lacks(
    demonstrations, two_room, tmp_path, monkeypatch
):
    dataset, encoder = iw.load_dataset(demonstrations), two_room.model.encoder
    expected = latents.encode(dataset, encoder, tmp_path)
    np.save(next(tmp_path.rglob("*.npy")), np.zeros_like(expected))
    assert not latents.encode(dataset, encoder, tmp_path).any()
    monkeypatch.setattr(latents.multihost_utils, "process_allgather", lambda x: np.r_[x, False])
    np.testing.assert_allclose(latents.encode(dataset, encoder, tmp_path), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("address", "expected"), [("localhost:1234", "localhost:1234"), ("first-host:1234", None)]
)
def test_a_local_coordinator_binds_to_the_loopback_address(address, expected, monkeypatch):
    options = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **x: options.update(x))
    startup.join(types.SimpleNamespace(coordinator=address, processes=2, process=0))
    assert options == {"coordinator_bind_address": expected}


def test_rounds_are_reused_only_with_the_same_settings(tmp_path):
    calls = []

    def learn(row_count=2, rate=0.1):
        settings = types.SimpleNamespace(row_count=row_count)

        def collect_rows(model, number):
            calls.append(number)
            return {"x": np.zeros(settings.row_count)}

        return safety.learn_in_rounds(collect_rows, lambda rows, _: rate, 2, tmp_path)

    learn(), learn()
    assert calls == [1, 2]
    with pytest.raises(iw.InputError, match=r"round_1.*collect\.settings\.row_count"):
        learn(row_count=3)
    with pytest.raises(iw.InputError, match=r"round_2.*train\.rate"):
        learn(rate=0.2)


ROWS = np.linspace(0, 9, 16, dtype=np.float32).reshape(8, 2)


def compute_loss(member, batch, key):
    return jnp.mean((member(batch) - 1) ** 2)


def test_an_ensemble_resumes_after_an_upgrade_of_jax(tmp_path, monkeypatch):
    def count_trainings(loss, version):
        monkeypatch.setattr(jax, "__version__", version)
        monkeypatch.setattr(store, "fingerprint", lambda *_: version)
        ensemble = safety.make_ensemble([Partial(jnp.multiply, 0.5)] * 2)
        safety.fit_ensemble(ensemble, loss, ROWS, steps=2, folder=tmp_path)
        return len(list(tmp_path.iterdir()))

    assert count_trainings(compute_loss, "0.10.8") == count_trainings(compute_loss, "0.10.9") == 1
    assert count_trainings(lambda *x: 2 * compute_loss(*x), "0.10.9") == 2


class NormalizedLinen(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.BatchNorm(use_running_average=True)(x)


@pytest.mark.parametrize("library", ["nnx", "linen", "linen-apply"])
def test_an_ensemble_trains_parameters_only(library):
    if library == "nnx":
        rngs = nnx.Rngs(0)
        member = nnx.Sequential(nnx.BatchNorm(2, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
    else:
        module = NormalizedLinen()
        variables = module.init(jax.random.key(0), ROWS)
        member = module.bind(variables) if library == "linen" else Partial(module.apply, variables)
    before = safety.make_ensemble([member] * 2)
    after = safety.fit_ensemble(before, compute_loss, ROWS, steps=3)[0]
    for (path, old), new in zip(
        jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True
    ):
        name = jax.tree_util.keystr(path)
        assert (old != new).any() == ("scale" in name or "bias" in name), name
