"""Fits a student to a model's predictor, on the candidates that the student's search visits."""

from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from imwm_jax.core import batching, devices, keys, trees
from imwm_jax.core.config import DistillationConfig
from imwm_jax.core.rows import Rows
from imwm_jax.data.windows import Window, Windows
from imwm_jax.models.model import Model
from imwm_jax.models.predictor import RolloutModel, rollout_loss
from imwm_jax.models.student import Student
from imwm_jax.planning.planner import Planner
from imwm_jax.runtime import store
from imwm_jax.runtime.fit import Curves, Source, Stage, fit
from imwm_jax.runtime.progress import progress

ROUND_COUNT = 4
BATCH_SIZE = 256
LEARNING_RATE = 5e-3
CANDIDATES_PER_SEARCH = 8
SEARCHES_PER_CALL = 128
HELD_OUT_SEARCHES = 256

MakePlanner = Callable[[Model], Planner]


def distill(
    model: Model,
    make_planner: MakePlanner,
    data: tuple[Windows, Windows],
    config: DistillationConfig,
    seed: int,
    directory: Path,
) -> tuple[Model, dict[str, Curves], dict[str, float]]:
    """Alternates between labeling the student's candidates and training on all labels so far.

    Args:
        model: its predictor is the teacher, and its config has the student's width.
        make_planner: returns the search that a model's student is trained for.
        data: the training and the held-out windows of latents, which supply starts and goals.
        config: the numbers of labels and of updates.
        seed: of the weights, the searches and the batches.
        directory: keeps the progress, from which the same call resumes.

    Returns:
        The model with its student, the training curves, and the held-out errors.
    """
    block_size = model.config.block * model.space.size
    build = jax.jit(lambda key: Student(model.config, block_size, nnx.Rngs(key)))
    model = model.replace(student=build(keys.stream(seed, "distill/weights")))
    search_count = -(-config.rollouts // (ROUND_COUNT * CANDIDATES_PER_SEARCH))
    labeled, curves = [], {}
    for index in range(ROUND_COUNT):
        name = f"student_{index + 1}"
        key = keys.stream(seed, f"distill/{name}")
        label_key, fit_key = jax.random.split(key)
        arguments = model, make_planner(model), data[0], label_key, search_count
        labeled.append(_load_or_label(directory / f"labels_{index + 1}", *arguments))
        stage = Stage(name, -(-config.steps // ROUND_COUNT), BATCH_SIZE, LEARNING_RATE, muon=True)
        source = _make_source(labeled)
        student, curves[name] = fit(
            stage, model.student, rollout_loss, source, fit_key, directory / name
        )
        model = model.replace(student=student)

    key = keys.stream(seed, "distill/held_out")
    held_out = _label(model, make_planner(model), data[1], key, HELD_OUT_SEARCHES)
    return model, curves, jax.tree.map(float, _measure_errors(model.student, held_out))


def _make_source(labeled: list[Window]) -> Source:
    """Repeats the rows so far up to their final count, so that all rounds share a compilation."""
    row_count = ROUND_COUNT * len(labeled[0].blocks)
    rows = Rows(jax.tree.map(lambda x: trees.pad(x, row_count), trees.gather(labeled)))
    return lambda _: rows


def _load_or_label(
    path: Path, model: Model, planner: Planner, data: Windows, key: jax.Array, search_count: int
) -> Window:
    def write_labels() -> None:
        if not path.exists():
            store.save(path, _label(model, planner, data, key, search_count), {})

    devices.once(write_labels)
    teacher = model.get_rollout_model()
    template = jax.eval_shape(_label_searches, teacher, planner, data, key)
    row_count = CANDIDATES_PER_SEARCH * search_count
    template = jax.tree.map(lambda x: x.update(shape=(row_count, *x.shape[1:])), template)
    return jax.device_get(store.load(path, template))


def _label(
    model: Model, planner: Planner, data: Windows, key: jax.Array, search_count: int
) -> Window:
    label = trees.stepper(_label_searches, model.get_rollout_model(), planner, data)
    row_count, parts = CANDIDATES_PER_SEARCH * search_count, []
    with progress("label", row_count, "rollout") as bar:
        for index in range(-(-search_count // SEARCHES_PER_CALL)):
            parts.append(jax.device_get(label(jax.random.fold_in(key, index))))
            bar.update(min(len(parts[-1].blocks), row_count - bar.n))
    return trees.take(trees.gather(parts), np.s_[:row_count])


@jax.jit
def _label_searches(
    teacher: RolloutModel, planner: Planner, data: Windows, key: jax.Array
) -> Window:
    """Returns windows whose actions `planner` visited, and whose future `teacher` predicts."""
    window_key, search_key = jax.random.split(key)
    windows = data.sample(window_key, SEARCHES_PER_CALL)

    def search(row: tuple[Window, jax.Array]) -> jax.Array:
        window, key = row
        goal_key, solver_key, choice_key = jax.random.split(key, 3)
        # A later plan of an episode starts nearer to its goal than a whole horizon.
        goal_index = jax.random.randint(goal_key, (), 0, 2 * data.horizon)
        goal = window.future[jnp.minimum(goal_index, data.horizon - 1)]
        visited = planner.sample_candidates(solver_key, window.context, goal)
        chosen = jax.random.choice(choice_key, visited, (CANDIDATES_PER_SEARCH,))
        return jax.vmap(planner.space.to_blocks, (0, None))(chosen, data.block)

    first = trees.take(windows, 0)
    chunk_sizes = planner.estimate_chunk_sizes(first.context, first.future[-1])
    rows = windows, jax.random.split(search_key, SEARCHES_PER_CALL)
    blocks = batching.mapped(search, rows, chunk_sizes.divide(planner.solver.samples))
    windows = jax.tree.map(lambda x: jnp.repeat(x, CANDIDATES_PER_SEARCH, axis=0), windows)
    windows = windows.replace(blocks=blocks.reshape(windows.blocks.shape))
    return windows.replace(future=jax.vmap(teacher.rollout)(windows.context, windows.blocks))


@jax.jit
def _measure_errors(student: Student, labeled: Window) -> dict[str, jax.Array]:
    """Returns mean squared errors against the teacher: the student's, and that of no change."""
    return {
        "student_error": rollout_loss(student, labeled, jax.random.key(0))[1]["error"],
        "copy_last_error": jnp.mean((labeled.future - labeled.context.latents[:, -1:]) ** 2),
    }
