"""Approximates any RBF SVM by a few of its vectors (Zhu et al., Table 1 and Eq. 13)."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from tilecar.detector.papers.rbf_svm import RbfSvm, TwoLevelSvm, gaussian_kernel
from tilecar.learning.samples import Samples


def greedy_subspaces(svm: RbfSvm) -> Iterator[tuple[list[int], np.ndarray, float]]:
    """Yield ever more support vectors, their weights, and the squared error |Ψ - Ψᵃ|² that is left.

    Each step adds the vector where the approximation is worst, and extends the inverse of the kernel matrix
    by its Schur complement, in O(M²).
    """
    vectors = svm.vectors.astype(float)
    target = np.concatenate([gaussian_kernel(part, vectors) @ svm.weights for part in np.array_split(vectors, 16)])
    chosen: list[int] = []
    inverse, rows, residual = np.empty((0, 0)), np.empty((0, len(vectors))), target
    while len(chosen) < len(vectors):
        pick = int(np.abs(residual).argmax())
        reach = inverse @ rows[:, pick]
        if (schur := 1 - rows[:, pick] @ reach) < 1e-9:  # it is already in the subspace
            return
        edge = -reach[:, None] / schur
        inverse = np.block([[inverse + np.outer(reach, reach) / schur, edge], [edge.T, 1 / schur]])
        rows, chosen = np.vstack([rows, gaussian_kernel(vectors[[pick]], vectors)]), [*chosen, pick]
        weights = inverse @ target[chosen]
        residual = target - weights @ rows
        yield chosen, weights, float(svm.weights @ target - weights @ target[chosen])


def two_levels(svm: RbfSvm, samples: Samples, vectors: int, recall: float = 0.995) -> TwoLevelSvm:
    """Put a reduced set before an SVM, with a gate that lets through `recall` of the cars that the SVM accepts."""
    *_, (chosen, weights, _) = islice(greedy_subspaces(svm), vectors)
    reduced = replace(svm, vectors=svm.vectors[chosen], weights=weights.astype(np.float32), bias=0.0)
    exact, rough = svm.margin(samples.features), reduced.margin(samples.features)
    bias = float(np.mean(exact - rough))
    accepted = samples.is_car & (exact >= min(0, exact[samples.is_car].max()))
    return TwoLevelSvm(replace(reduced, bias=bias), svm, float(np.quantile(rough[accepted] + bias, 1 - recall)))
