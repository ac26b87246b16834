import json
import re
import sys

import h5py
import jax
import numpy as np
import pytest

import imwm_jax as iw
from imwm_jax import methods
from imwm_jax.core import keys
from imwm_jax.runtime import episodes, folders, scoring
from imwm_jax.runtime.pairs import PROTOCOLS, draw_pairs

KEY = jax.random.key(0)
ENV = iw.envs.make("two_room")
LABEL = "<script>$x^$"


@pytest.fixture(scope="module")
def evaluated(two_room, tmp_path_factory):
    out = tmp_path_factory.mktemp("eval")
    fast = iw.make_mpc(two_room.planner("fast"), execute=5)
    return iw.evaluate(two_room, {LABEL: fast}, episodes=60, out=out), out


def test_scores_come_with_floors_intervals_and_records(evaluated):
    results, out = evaluated
    assert json.loads((out / "results.json").read_text()) == results
    noop, random, fast = (results["planners"][name] for name in ("noop", "random", LABEL))
    assert noop["success"] <= 0.02 < random["success"] < 0.4
    assert fast["success"] > 0.95 and fast["plan_seconds"] > 0
    assert fast["ci95"][0] < fast["success"] <= fast["ci95"][1]
    assert len(fast["records"]) == fast["episodes"] == len(results["pairs"]["goal"]) == 60
    for record in random["records"]:
        assert record["success_at_end"] == (record["final_distance"] < 16)
        assert record["success"] == (record["steps_to_success"] is not None)
    assert results["comparisons"][-1]["p_value"] < 1e-6


def test_the_report_is_self_contained_and_keeps_text_as_text(evaluated):
    page = (evaluated[1] / "report.html").read_text()
    sources = re.findall(r'(?:src|href)="([^;"]*)', page)
    assert set(sources) == {"data:image/svg+xml", "data:image/gif"}
    assert "<script" not in page and "&lt;script&gt;" in page


def test_results_are_not_replaced_unasked(two_room, evaluated):
    with pytest.raises(iw.InputError, match="--overwrite"):
        iw.evaluate(two_room, out=evaluated[1])


@pytest.mark.slow
def test_the_reacher_checkpoint_reaches_its_goals():
    scores = iw.evaluate(iw.load("reacher"), ["fast"], episodes=32)["planners"]
    assert scores["fast"]["success"] > 0.9 and scores["noop"]["success"] < 0.1


def test_the_push_t_checkpoint_does_what_the_pusher_alone_cannot():
    scores = iw.evaluate(iw.load("push_t"), ["fast"], episodes=32)["planners"]
    assert scores["fast"]["success"] > 0.85 and scores["pusher_only"]["success"] < 0.4
    assert [name for name in scores if scores[name]["true_state"]] == ["pusher_only"]


def test_strict_leaves_out_exactly_the_solved_pairs():
    strict, paper = (draw_pairs(ENV, PROTOCOLS[name], 400, KEY) for name in ("strict", "paper"))
    solved = np.linalg.norm(paper.start - paper.goal, axis=1) < 16
    assert 0.03 < solved.mean() < 0.15  # 7% to 9% in the original.
    np.testing.assert_array_equal(strict.start[: (~solved).sum()], paper.start[~solved])
    assert len(np.unique(strict.start, axis=0)) == 400


def test_evaluation_never_replays_a_collected_episode(demonstrations, evaluated):
    with h5py.File(demonstrations) as file:  # Both have seed 0.
        collected = {tuple(row) for row in file["state"][:].tolist()}
    assert not collected & set(map(tuple, evaluated[0]["pairs"]["start"]))


def test_an_episode_does_not_depend_on_its_batch(two_room):
    pairs, model = draw_pairs(ENV, PROTOCOLS["strict"], 10, KEY), two_room.model
    rules, seen = PROTOCOLS["strict"], episodes.perceived(ENV, None, pairs)
    arguments = ENV, None, methods.controller(model, "random"), pairs, seen, rules, KEY
    whole, split = (episodes.run("", *arguments, batch).trace for batch in (10, 4))
    np.testing.assert_allclose(whole.vectors, split.vectors, atol=1e-4)
    assert len(np.unique(np.round(whole.vectors[:, 0] - pairs.start, 2), axis=0)) == 10


def test_a_batch_of_episodes_needs_no_host(two_room):
    model, pairs = two_room.model, jax.device_put(draw_pairs(ENV, PROTOCOLS["strict"], 2, KEY))
    controller, episode_keys = methods.controller(model, "fast"), keys.numbered(KEY, np.arange(2))
    seen = episodes.perceived(ENV, model.encoder, pairs)
    batch = episode_keys, episodes.begin(ENV, controller, pairs.start, seen.start), pairs.goal
    arguments = ENV, model.encoder, controller, (*batch, seen.goal), jax.numpy.arange(10)
    lowered = episodes.play_pairs.lower(*arguments)
    assert "callback" not in lowered.as_text()
    with jax.transfer_guard("disallow"):
        _, trace = lowered.compile()(*arguments)
    assert (trace.distances[:, -1] < trace.distances[:, 0]).all()


def test_statistics_match_worked_examples():
    assert scoring.wilson(81, 263) == pytest.approx([0.2553, 0.3662], abs=1e-4)
    assert scoring.wilson(200, 200) == pytest.approx([0.9812, 1.0], abs=1e-4)
    old, new = np.array([1] + [0] * 9 + [1] * 5, bool), np.array([0] + [1] * 14, bool)
    (row,) = scoring.comparisons({"old": old, "new": new})
    assert (row["planner"], row["wins"], row["losses"]) == ("new", 9, 1)
    assert row["p_value"] == pytest.approx(22 / 1024)


def test_a_record_tells_arriving_from_staying_and_survives_a_diverged_distance(tmp_path):
    distances = np.array([[3, 0, 2], [3, 2, 0], [3, 3, np.nan]])
    found = scoring.summary(distances == 0, distances)
    assert (found["success"], found["success_at_end"]) == (2 / 3, 1 / 3)
    folders.write_results(tmp_path, found, lambda: "")
    records = json.loads((tmp_path / "results.json").read_text())["records"]
    expected = [[True, False, 2, 2], [True, True, 3, 0], [False, False, None, None]]
    assert [list(record.values()) for record in records] == expected
    with pytest.raises(ZeroDivisionError):
        folders.write_results(tmp_path, {}, lambda: 1 / 0)
    assert [path.name for path in tmp_path.iterdir()] == ["results.json"]


def test_a_task_named_in_a_checkpoint_imports_nothing(two_room):
    agent = two_room.replace(record_json=json.dumps({"task": "this:Zen-v0"}))
    with pytest.raises(iw.InputError, match="--task"):
        iw.evaluate(agent)
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observations": ["pixel"]}, "Did you mean 'pixels'"),
        ({"encoder": "state"}, "--observations=state"),
        ({"proposal_steps": 0}, "above 0"),
        ({"planners": ["hierarchy"]}, "--subgoals"),
    ],
)
def test_a_run_that_cannot_finish_replaces_nothing(tmp_path, options, message):
    (tmp_path / "results.json").write_text("{}")
    with pytest.raises(iw.InputError, match=message):
        iw.run("two_room", tmp_path, overwrite=True, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["results.json"]


def test_default_planners_are_those_that_the_model_has(two_room):
    assert methods.defaults(two_room.model.replace(guide=None), "strict") == ["world_model"]
    assert methods.defaults(two_room.model, "long") == ["fast"]
