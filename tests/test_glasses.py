"""The task `glasses`: its rules, its physics, its planners and its pipeline."""

import dataclasses
import json

import jax
import numpy as np
import pytest

import imwm_jax as iw
from imwm_jax.control.pushers import Noop, Random
from imwm_jax.core.trees import take
from imwm_jax.envs import pushing, tableware
from imwm_jax.envs.tableware import Table
from imwm_jax.runtime import table_scores, tables

TUMBLER, PINT = (0, 0.09, 0.08, 0.07), (2, 0.15, 0.09, 0.045)


def table_of(*glasses):
    """From (x, y, kind, height, width, foot) of each."""
    rows = np.float32([*glasses, *[(0, 0, *TUMBLER)] * (6 - len(glasses))])
    return Table(rows[:, :2], rows[:, 3:], np.int32(rows[:, 2]), np.arange(6) < len(glasses))


def pushed(table, *push):
    stroke = tableware.stroke(table.centres[0], table.radii[0], np.float32(push))
    return take(pushing.simulate(take(table, None), stroke[None]), 0)


def test_a_glass_is_racked_with_just_enough_room_and_only_in_the_zone():
    def left(*glasses):
        return np.flatnonzero(tableware.racked(table_of(*glasses)).present).tolist()

    assert left((0, 0, *TUMBLER), (0.1129, 0, *TUMBLER)) == [0, 1]
    assert left((0, 0, *TUMBLER), (0.1131, 0, *TUMBLER)) == []
    assert left((0, 0, *TUMBLER), (0.115, 0, *PINT)) == []  # Racking the pint frees the tumbler.
    assert left((0.161, 0, *TUMBLER), (-0.159, 0, *TUMBLER)) == [0]


def test_glasses_slide_pass_on_a_push_block_the_jaw_and_topple():
    far = pushed(table_of((0, 0, *TUMBLER), (0.15, 0, *TUMBLER)), np.pi / 2, 0, 0.05)
    np.testing.assert_allclose(far.moves[:2], [[0, 0.05], [0, 0]], atol=0.006)
    pair = table_of((0, 0, *TUMBLER), (0.09, 0, *TUMBLER))
    assert pushed(pair, 0, 0, 0.05).moves[1, 0] == pytest.approx(0.04, abs=0.008)
    assert pushed(pair, np.pi, 0, 0.05).blocked and not far.blocked and not far.toppled
    assert pushed(table_of((-0.15, 0, *TUMBLER)), 0, 0, 0.05).blocked  # Out of reach.
    assert pushed(table_of((0, 0, *PINT)), 0, 0, 0.1).toppled
    assert not pushed(table_of((0, 0, *PINT)), 0, 0, 0.012).toppled
    assert dataclasses.replace(far, tilt=np.radians([19.9, 20.1])).toppled.tolist() == [0, 1]


def test_friction_decides_between_sliding_and_toppling(monkeypatch):
    monkeypatch.setattr(pushing, "TABLE_FRICTION", 0.1)
    assert not pushed(table_of((0, 0, *PINT)), 0, 0, 0.1).toppled


def test_the_task_is_crowded_and_risky_and_keeps_its_limits():
    idle = table_scores.summary(tables.play(Noop(), 0, "evaluate", range(100)))
    assert idle["racked"] < 0.4 and idle["pushes"] == 0
    played = tables.play(Random(), 0, "evaluate", range(30))
    pushes = played.pushes
    assert pushes.outcome.toppled.mean() > 0.05
    assert (
        np.bincount(pushes.table).max() == 16
        and np.bincount(pushes.table * 6 + pushes.glass).max() == 4
    )
    fallen = take(pushes, pushes.outcome.toppled)
    np.testing.assert_array_equal(np.bincount(pushes.table)[fallen.table], fallen.turn + 1)
    np.testing.assert_array_equal(played.after.present[fallen.table], fallen.seen.present)
    alone = tables.play(Random(), 0, "evaluate", [7])  # A table does not depend on its batch.
    np.testing.assert_allclose(alone.after.centres[0], played.after.centres[7], atol=1e-6)


def test_scores_count_tables_and_forecasts_match_fresh_pushes():
    scores = {
        name: {"records": [{"racked": x, "pushes": 1} for x in racked]}
        for name, racked in {"a": [0] * 7, "b": [4] * 6 + [0]}.items()
    }
    racked, pushes = table_scores.comparisons(scores)
    assert (racked["planner"], racked["more"], racked["fewer"]) == ("b", 6, 0)
    assert racked["p_value"] == pytest.approx(2 / 2**6) and pushes["p_value"] == 1
    fives = np.full(20, 5)  # A hundred independent glasses would give 40% to 60%, and 96% up.
    assert table_scores.interval(fives * (np.arange(20) < 10), fives)[0] < 0.35
    assert table_scores.interval(fives, fives)[0] < 0.9
    rows = tables.collect("test", Random(), 0, 150)
    found = table_scores.accuracy(iw.load("glasses").ensemble, rows)
    assert found["median_error"] < 0.003 and found["calibration"][0]["topples"] == 0
    assert found["expected_topples"] == pytest.approx(found["topples"], rel=0.4)


def test_the_shipped_planner_clears_tables_and_reports_them(tmp_path):
    agent = iw.load("glasses")
    scores = iw.evaluate(agent, ["veto"], episodes=2, out=tmp_path)["planners"]
    assert scores["veto"]["racked"] > 0.8 > scores["noop"]["racked"] and "random" in scores
    assert scores["veto"]["toppled"] == 0 < scores["veto"]["pushes"]
    assert json.loads((tmp_path / "results.json").read_text())["planners"] == scores
    assert "Table 0 before" in (tmp_path / "report.html").read_text()

    # The only difference is the vetoes, and where all are broken the planner says so.
    veto, bold = agent.planner("veto"), agent.planner("no_veto").planner
    unvetoed = veto.planner.replace(terms={"cost": veto.planner.terms["cost"]})
    assert jax.tree.all(jax.tree.map(np.array_equal, unvetoed, bold))
    far, key = table_of((0.6, 0, *TUMBLER), (0.6, 0.1, *TUMBLER)), jax.random.key(0)
    assert "jaw" in tables._choose(veto, key, np.uint32(0), far, far.present)[1].why()


@pytest.mark.slow
def test_a_run_trains_in_two_rounds_and_resumes(tmp_path, monkeypatch):
    settings = {"random_pushes": 100, "planned_pushes": 10, "ensemble_steps": 20}
    settings |= {"members": 2, "member_width": 8, "planners": ["noop"], "episodes": 1}
    collect = tables.collect

    def stopping(name, *arguments):
        return collect(name, *arguments) if name == "round 1" else 1 / 0

    monkeypatch.setattr(tables, "collect", stopping)
    with pytest.raises(ZeroDivisionError):
        iw.run("glasses", tmp_path, **settings)
    names = []
    monkeypatch.setattr(tables, "collect", lambda *x: names.append(x[0]) or collect(*x))
    iw.run("glasses", tmp_path, **settings)
    record = iw.load(tmp_path).record
    assert names == ["round 2"] and [x["pushes"] for x in record["rounds"]] == [100, 10]
    assert record["curves"]["round 2"]["loss"][-1] < record["curves"]["round 2"]["loss"][0]
    for changes, cause in [({}, "already holds"), ({"round": 3}, "Did you mean 'rounds'")]:
        with pytest.raises(iw.InputError, match=cause):
            iw.run("glasses", tmp_path, **settings | changes)
