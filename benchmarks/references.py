"""Both papers in plain NumPy, one window at a time. Tests hold the kernels to these, and benchmarks time them."""

import numpy as np
from scipy import ndimage


def _unit(values: np.ndarray, epsilon: float = 1e-9) -> np.ndarray:
    return values / np.sqrt(np.sum(values**2, -1, keepdims=True) + epsilon**2)


def _small_cells(window: np.ndarray) -> np.ndarray:
    side = len(window) // 4
    return window.reshape(side, 4, side, 4, -1).swapaxes(1, 2).reshape(side * side, 16, -1)


def histogram_distance(window: np.ndarray) -> float:
    whole, centre = (np.histogram(part, 32, (0, 256))[0] for part in (window, window[16:48, 16:48]))
    return np.abs(whole - 4 * centre).sum()


def texture_deviation(window: np.ndarray) -> float:
    cells = _small_cells(window)[..., 0].astype(float)
    return np.std([c[c > c.mean()].mean() - c[c <= c.mean()].mean() if np.ptp(c) else 0 for c in cells])


def gradient_votes(image: np.ndarray) -> np.ndarray:
    """Return (row, col, 9), with white as 1."""
    dx, dy = (ndimage.correlate1d(image / 255, [-1, 0, 1], axis, mode="mirror") for axis in (1, 0))
    away = np.abs((np.degrees(np.arctan2(dy, dx))[..., None] - np.arange(10, 180, 20) + 90) % 180 - 90)
    return np.hypot(dx, dy)[..., None] * np.maximum(1 - away / 20, 0)


def covariance_test(votes: np.ndarray, epsilon: float = 0.01, *, centred: bool = False) -> tuple[float, float]:
    """Return the top eigenvalue, and the car's orientation in degrees."""
    cells = _unit(_small_cells(votes).sum(1), epsilon)
    cells = cells - centred * cells.mean(0)
    values, vectors = np.linalg.eigh(cells.T @ cells / len(cells))
    return values[-1], (10 + 20 * np.abs(vectors[:, -1]).argmax() + 90) % 180


def gabor_responses(image: np.ndarray) -> np.ndarray:
    """Return (row, col, 9), by ElMikaty's Eq. 2."""
    y, x = np.mgrid[-16:17, -16:17]
    responses = []
    for theta in np.radians(np.arange(10, 180, 20)):
        u, v = x * np.cos(theta) + y * np.sin(theta), -x * np.sin(theta) + y * np.cos(theta)
        kernel = np.exp(-(u**2 + 100 * v**2) / (2 * 13.671)) * np.exp(1j * (2 * np.pi * u / 10 - np.pi / 2))
        responses.append(ndimage.correlate(image.astype(float), kernel.real, mode="mirror"))
    return np.dstack(responses)


def _cell_masks(degrees: float, width: int, cell_length: int, cell_width: int) -> dict[tuple[int, int], np.ndarray]:
    y, x = np.mgrid[:64, :64] - 31.5
    theta = np.radians(degrees)
    col = (x * np.cos(theta) + y * np.sin(theta) + 32) // cell_length
    row = (y * np.cos(theta) - x * np.sin(theta) + width / 2) // cell_width
    return {
        (i, j): (row == i) & (col == j) & (np.hypot(x, y) <= 31)
        for i, j in np.ndindex(width // cell_width, 64 // cell_length)
        if np.hypot((i + 0.5) * cell_width - width / 2, (j + 0.5) * cell_length - 32) <= 31
    }


def _block_eigenvalues(cells: dict[tuple[int, int], np.ndarray]) -> list[np.ndarray]:
    squares = ([(i, j), (i, j + 1), (i + 1, j), (i + 1, j + 1)] for i, j in cells)
    blocks = (np.array([cells[key] for key in square]) for square in squares if set(square) <= set(cells))
    return [_unit(np.linalg.eigvalsh(block.T @ block / 4)[::-1]) for block in blocks]


def descriptor(window: np.ndarray, votes: np.ndarray, responses: np.ndarray, degrees: float) -> np.ndarray:
    """Return ElMikaty's gradient, colour and texture descriptors, joined."""
    coarse, fine = _cell_masks(degrees, 50, 8, 10), _cell_masks(degrees, 52, 4, 4)
    parts = _block_eigenvalues({key: _unit(votes[mask].sum(0), 0.01) for key, mask in coarse.items()})
    for masks in (coarse, fine):
        greys = {key: np.bincount(window[mask] // 16, minlength=16) / mask.sum() for key, mask in masks.items()}
        pairs = [((i, j), (i + di, j + dj)) for di, dj in ((0, 1), (1, 0)) for i, j in greys]
        parts += [_unit(np.array([np.minimum(greys[a], greys[b]).sum() for a, b in pairs if b in greys]))]
        parts += _block_eigenvalues(greys)
    texture = {key: np.r_[responses[m].mean(0), np.sqrt((responses[m] ** 2).mean(0))] for key, m in coarse.items()}
    return np.concatenate(parts + _block_eigenvalues(texture))


def zhu_response(image: np.ndarray, sigma: float, scale: int, theta: float) -> np.ndarray:
    """Return the complex response of Zhu's Eq. 4, cut off at three deviations."""
    k = np.pi * 2 ** (-(scale + 2) / 2)
    reach = int(np.ceil(3 * sigma / k))
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    kernel = k**2 * np.exp(-(k**2) * (x**2 + y**2) / (2 * sigma**2) + 1j * k * (x * np.cos(theta) + y * np.sin(theta)))
    return ndimage.convolve(image.astype(float), kernel, mode="mirror")


def even_responses(image: np.ndarray, sigma: float) -> np.ndarray:
    """Return (row, col, 6)."""
    return np.dstack([zhu_response(image, sigma, v, np.pi / 4 + u * np.pi / 2).real for v in range(3) for u in (0, 1)])


def odd_energy(image: np.ndarray, sigma: float) -> np.ndarray:
    return np.hypot(*(zhu_response(image, sigma, 0, theta).imag for theta in (0, np.pi / 2)))


def identities(edges: np.ndarray, corners: np.ndarray, areas: np.ndarray) -> list[float]:
    inside = edges[areas[0]].sum(), corners[areas[1]].sum()
    return [inside[0], inside[0] / max(edges.sum(), 1), inside[1], inside[1] / max(corners.sum(), 1)]


def moments(energy: np.ndarray) -> np.ndarray:
    """Return the 35 odd-Gabor moments of a window."""
    energy = (energy - energy.min()) * 255 / max(np.ptp(energy), 1)
    y, x = np.meshgrid(*((np.arange(side) + 0.5) * 2 / side - 1 for side in energy.shape), indexing="ij")
    radial = [1, *(2 * np.cos(np.pi * order * np.hypot(x, y)) for order in (1, 2))]
    masks = [(np.exp(1j * p * np.arctan2(y, x)) * each).real > 1e-9 for each in radial for p in range(6)]
    return np.array([energy[mask].sum() for mask in masks + [~mask for mask in masks] if mask.any()])
