"""Cuts turned and scaled patches out of an image."""

import cv2
import numpy as np


def rotations(angle: np.ndarray) -> np.ndarray:
    """Return matrices (n, 2, 2) that turn by each angle."""
    cos, sin = np.cos(angle), np.sin(angle)
    return np.stack([cos, -sin, sin, cos], -1).reshape(-1, 2, 2)


def cut_patches(pixels: np.ndarray, centres: np.ndarray, axes: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return uint8 patches (n, rows, cols, 3) around `centres`. `axes` (n, 2, 2) take their steps to the image's."""
    rows, cols = shape
    shifts = centres - 0.5 - axes @ ((cols - 1) / 2, (rows - 1) / 2)
    # Binary fractions keep OpenCV's arithmetic exact, wherever in the image a patch lies.
    matrices = np.round(np.concatenate([axes, shifts[..., None]], 2) * 1024) / 1024
    patches = np.empty((len(centres), rows, cols, 3), np.uint8)
    for patch, matrix in zip(patches, matrices, strict=True):
        cv2.warpAffine(pixels, matrix, (cols, rows), patch, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return patches
