"""What an encoder's latents say about the true state, and how many directions they use."""

from collections.abc import Mapping

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

RIDGES = (1e-7, 1e-5, 1e-3, 1e-1)


def probe(
    latents: np.ndarray, variables: Mapping[str, np.ndarray], fitted: np.ndarray
) -> dict[str, dict[str, float]]:
    """Regresses each of `variables` [N] on the `fitted` rows of `latents` [N, D].

    Returns the share of its variance that a linear and a kernel regression explain on the other
    rows, and the latter's median error. An angle is a complex number, and its error is in radians.
    """
    inputs = (latents - latents.mean(axis=0)) / (latents.std(axis=0, dtype=np.float64) + 1e-9)
    linear = 1 + inputs @ inputs[fitted].T / inputs.shape[1]
    curved = linear + np.exp(-cdist(inputs, inputs[fitted], "sqeuclidean") / inputs.shape[1] / 2)
    truths = np.stack(list(variables.values()), axis=1).astype(complex)
    centre, truth = truths[fitted].mean(axis=0), truths[~fitted]
    straight, best = (centre + _regress(k, truths - centre, fitted) for k in (linear, curved))

    def explained(guess: np.ndarray) -> np.ndarray:
        return 1 - np.mean(np.abs(guess - truth) ** 2, axis=0) / (truth.var(axis=0) + 1e-30)

    angles = [np.iscomplexobj(values) for values in variables.values()]
    errors = np.abs(np.where(angles, np.angle(best * truth.conj()), best - truth))
    columns = zip(
        variables, explained(straight), explained(best), np.median(errors, axis=0), strict=True
    )
    return {
        name: {"linear_r2": float(a), "r2": float(b), "median_error": float(error)}
        for name, a, b, error in columns
    }


def _regress(kernel: np.ndarray, targets: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Kernel ridge regression, with each target's ridge chosen by leaving one row out."""
    values, vectors = linalg.eigh(kernel[fitted])
    projected, weights, errors = vectors.T @ targets[fitted], [], []
    for ridge in RIDGES:
        inverse = 1 / (np.maximum(values, 0) + ridge)
        weights.append(vectors @ (inverse[:, None] * projected))
        errors.append(np.mean(np.abs(weights[-1].T / (vectors**2 @ inverse)) ** 2, axis=1))
    chosen = np.stack(weights)[np.argmin(errors, axis=0), :, np.arange(targets.shape[1])]
    return kernel[~fitted] @ chosen.T


def collapse(latents: np.ndarray) -> dict[str, float]:
    """Returns the spread of `latents` [N, D], and the exponential of their spectrum's entropy."""
    strengths = linalg.svdvals(latents - latents.mean(axis=0)) + 1e-12
    shares = strengths / strengths.sum()
    spread = float(np.sqrt(latents.var(axis=0).mean()))
    return {
        "size": latents.shape[1],
        "spread": spread,
        "effective_rank": float(np.exp(-shares @ np.log(shares))) if spread > 1e-6 else 0.0,
    }
