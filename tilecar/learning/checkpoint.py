"""Keeps a long training run's progress on disk, so that the same command carries on where it stopped."""

import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_INTERVAL_S = 60


@dataclass
class Checkpoints:
    """A folder of one file for each network of a run. Without a folder, nothing is kept."""

    folder: Path | None = None
    _saved_at: float = field(default_factory=time.monotonic)

    @classmethod
    def beside(cls, output: Path, digest: str) -> "Checkpoints":
        """Return those of the run that writes `output`. The `digest` of its inputs keeps other runs' apart."""
        return cls(output.with_name(f"{output.stem[:100]}.training-{digest}"))

    @property
    def is_due(self) -> bool:
        """Whether enough work has been done since the last was saved."""
        return time.monotonic() - self._saved_at >= _INTERVAL_S

    def save(self, name: str, state: dict[str, Any]) -> None:
        """Store tensors and plain values, whole or not at all."""
        import torch

        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
            torch.save(state, partial := self.folder / "partial")
            partial.replace(self.folder / name)
        self._saved_at = time.monotonic()

    def load(self, name: str) -> dict[str, Any] | None:
        """Return what was last stored under a name. Loading runs no code."""
        import torch

        is_there = self.folder and (self.folder / name).exists()
        return torch.load(self.folder / name, weights_only=True) if self.folder and is_there else None

    def discard(self) -> None:
        """Remove the folder, once the model is written."""
        if self.folder and self.folder.exists():
            shutil.rmtree(self.folder)
