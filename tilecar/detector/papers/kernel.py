"""Compiles inner loops with numba."""

from collections.abc import Callable
from typing import Any

import numba

_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy"}

inlined = numba.njit(forceinline=True, **_OPTIONS)
"""Compiles a helper into the kernels that call it."""


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function to run without the GIL, and keep the result on disk if any cache folder is writable."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(**_OPTIONS)(function)
