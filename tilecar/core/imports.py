"""Imports a part of tilecar, and the libraries behind it, when it is first needed."""

import gc
import sys
from importlib import import_module
from types import ModuleType

from tilecar.core.quiet import no_new_filters


def load(name: str) -> ModuleType:
    """Import a module. The garbage collector waits meanwhile: imports leave it nothing, but set it off all the time."""
    is_paused = gc.isenabled() and name not in sys.modules
    if is_paused:
        gc.disable()
    try:
        with no_new_filters():
            return import_module(name)
    finally:
        if is_paused:
            if not gc.get_freeze_count():
                gc.freeze()
                gc.unfreeze()  # which makes the new objects old, without a search through them for each generation
            gc.enable()
