"""Statistics of one dimension of state or action: outliers, wrapping, and real variance."""

import numpy as np

MIN_OUTLIER_ROWS = 50  # With fewer rows, an outlier cannot be told from a rare value.
MAX_OUTLIER_FRACTION = 0.01
MAX_OUTLIER_RUN = 10  # Consecutive rows. A value that lasts longer is real.
OUTLIER_GAP = 2  # Between an outlier and the other values, in multiples of their range.
PERIODS = (2 * np.pi, 360.0, *(2.0**bits for bits in range(9, 17)))  # Radians, degrees and ticks.
MAX_REGRESSION_ROWS = 20_000
MIN_EXPLAINED_VARIANCE = 0.02
MAX_RELATIVE_NOISE = 0.002  # 4 ticks of a joint that reads 2048.


def find_outliers(values: np.ndarray) -> np.ndarray:
    """Returns the indices of rare, brief `values` [rows] far from all others. NaN is ignored."""
    finite = values[~np.isnan(values)].astype(np.float64)
    if len(finite) < MIN_OUTLIER_ROWS:
        return np.zeros(0, int)
    tail_count = max(int(MAX_OUTLIER_FRACTION * len(finite)), 3)
    finite.partition([tail_count, -1 - tail_count])
    low, high = finite[tail_count], finite[-1 - tail_count]
    is_inside = (low <= values) & (values <= high)
    above = _find_high_outliers(values, is_inside, np.sort(finite[-1 - tail_count :]), low)
    below = _find_high_outliers(-values, is_inside, np.sort(-finite[: tail_count + 1]), -high)
    return np.union1d(above, below)


def _find_high_outliers(
    values: np.ndarray, is_inside: np.ndarray, tail: np.ndarray, low: float
) -> np.ndarray:
    """Tests each wide gap in the ascending `tail`. `low` is the other end of the typical values."""
    gaps, ranges = np.diff(tail), tail[:-1] - low
    for index in np.flatnonzero(gaps > OUTLIER_GAP * ranges):
        rows = np.flatnonzero(values > tail[index])
        run_lengths = np.diff(np.flatnonzero(np.r_[True, np.diff(rows) > 1, True]))
        # Pulses that recur in a constant or noisy signal are real, as a button's are.
        is_rare = len(run_lengths) <= 3 or gaps[index] > 1000 * ranges[index] > 0
        if run_lengths.max() <= MAX_OUTLIER_RUN and (is_rare or _is_smooth(values[is_inside])):
            return rows
    return np.zeros(0, int)


def _is_smooth(values: np.ndarray) -> bool:
    """Says whether the autocorrelation at a lag of one step exceeds 0.5."""
    return bool(np.mean(np.diff(values.astype(np.float64)) ** 2) < values.var(dtype=np.float64))


def interpolate_rows(values: np.ndarray, rows: np.ndarray, firsts: np.ndarray) -> None:
    """Overwrites `values[rows]` from the other rows of their episodes, which start at `firsts`."""
    is_valid = ~np.isnan(values)
    is_valid[rows] = False
    edges = np.r_[firsts, len(values)]
    episodes, starts = np.unique(np.searchsorted(firsts, rows, "right") - 1, return_index=True)
    median = np.median(values[is_valid])
    for episode, targets in zip(episodes, np.split(rows, starts[1:]), strict=True):
        known = edges[episode] + np.flatnonzero(is_valid[edges[episode] : edges[episode + 1]])
        values[targets] = np.interp(targets, known, values[known]) if len(known) else median


def find_period(values: np.ndarray, firsts: np.ndarray) -> float | None:
    """Returns the period at which `values` [rows] wrap around, or None if they do not.

    Values wrap if they span one period, jump by almost all of it, and seldom by about half.
    """
    values = np.ascontiguousarray(values)
    low, high = float(values.min()), float(values.max())
    period = next((x for x in PERIODS if 0.875 * x < high - low < 1.016 * x), None)
    if period is None:
        return None
    moves = np.abs(np.delete(np.diff(values), firsts[1:] - 1)) / period
    wrap_count, half_turn_count = np.sum(moves > 0.875), np.sum((moves > 0.32) & (moves < 0.68))
    # A switch that reads 0 or 1023 also jumps by a period, but takes no values in between.
    between_fraction = np.mean((values > low + 0.01 * period) & (values < high - 0.01 * period))
    # A wrapped value is near the seam on both sides, so the range must close the circle.
    is_closed = period - (high - low) <= max(0.016, np.median(moves)) * period
    is_wrapping = wrap_count > 10 * half_turn_count and between_fraction > 0.1 and is_closed
    return period if is_wrapping else None


def is_constant(mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Says for each dimension whether it varies by no more than float32 rounding."""
    return std <= 1e-6 * np.abs(mean) + 1e-9


def is_noise(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Says for each dimension whether it holds only a constant and sensor noise.

    That is so if the previous state and action predict none of it; or if it is tiny beside its
    mean and only its own previous value predicts it, as when a reading flickers or drifts.

    Args:
        states: [rows, S], episodes end to end.
        actions: [rows, A], NaN in each episode's last row.
    """
    rows = np.flatnonzero(~np.isnan(actions[:, 0]))
    rows = np.random.default_rng(0).choice(rows, min(len(rows), MAX_REGRESSION_ROWS), replace=False)
    inputs, targets = _standardize(np.hstack([states[rows], actions[rows]])), states[rows + 1]
    degrees_of_freedom = len(rows) - inputs.shape[1] - 1
    if degrees_of_freedom < 100:
        return np.zeros(states.shape[1], bool)
    mean, std = targets.mean(axis=0, dtype=np.float64), targets.std(axis=0, dtype=np.float64)
    is_tiny, targets = std < MAX_RELATIVE_NOISE * np.abs(mean), _standardize(targets)
    covariance = inputs.T @ inputs + 1e-6 * len(rows) * np.eye(inputs.shape[1])
    residuals = targets - inputs @ np.linalg.solve(covariance, inputs.T @ targets)
    unexplained = np.sum(residuals**2, axis=0) / degrees_of_freedom
    autocorrelation = np.mean(inputs[:, : states.shape[1]] * targets, axis=0)
    threshold = 1 - MIN_EXPLAINED_VARIANCE - 5 / degrees_of_freedom  # Allows for sampling error.
    is_autonomous = unexplained + 1e-10 > threshold * (1 - autocorrelation**2)
    return (unexplained > threshold) | (is_autonomous & is_tiny)


def _standardize(values: np.ndarray) -> np.ndarray:
    centered = values - values.mean(axis=0, dtype=np.float64)
    return centered / (centered.std(axis=0) + 1e-30)
