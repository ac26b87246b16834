"""The launchers beside the package. Their timings are never asserted."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("unoptimised")

ROOT = Path(__file__).parents[1]


def launch(module, *flags):
    done = subprocess.run([sys.executable, "-m", module, *flags], cwd=ROOT, capture_output=True)
    return done.returncode, (done.stdout + done.stderr).decode()


@pytest.mark.slow
def test_the_comparison_writes_its_results_once(tmp_path):
    flags = ["--only=shipped-cem", "--nopeers", "--together", "--seconds=0.01"]
    flags.append(f"--out={tmp_path / 'speed'}")
    status, output = launch("benchmarks.compare", *flags)
    assert status == 0, output
    one, sharded = json.loads((tmp_path / "speed/results.json").read_text())["rows"]
    assert sharded["sharded"] and sharded["cost_gap"] < 1e-4
    assert one["rollouts_per_second"] * one["median_seconds"] == pytest.approx(9000)
    assert (tmp_path / "speed/plot.png").exists()
    assert "already exists" in launch("benchmarks.compare", *flags)[1]


@pytest.mark.slow
def test_the_table_scores_both_protocols_and_resumes(tmp_path):
    flags = ["--checkpoints=two_room", "--planners=proposal", "--episodes=30", f"--out={tmp_path}"]
    status, output = launch("experiments.table", *flags)
    assert status == 0, output
    first = json.loads((tmp_path / "table.json").read_text())
    strict, paper = (first[name]["tasks"]["two_room"] for name in ("strict", "paper"))
    assert (strict["noop"]["episodes"], paper["noop"]["episodes"]) == (30, 300)
    assert strict["noop"]["success"] == 0 < paper["noop"]["success"] < 0.2
    assert first["strict"]["mean"]["proposal"] > 0.9 and (tmp_path / "table.png").exists()
    assert launch("experiments.table", *flags)[0] == 0
    assert json.loads((tmp_path / "table.json").read_text()) == first  # Timings and all.
