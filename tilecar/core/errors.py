"""What tilecar raises. Each message names the file, the cause and the remedy."""

from tilecar.core.urls import redact


class TilecarError(Exception):
    """The root of every error that a user can act on."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class SettingError(TilecarError):
    """An option has a value that cannot be used."""


class SourceError(TilecarError):
    """Imagery is missing, or cannot be scanned as it is."""


class UnreadableError(SourceError):
    """One file could not be read. The others may still be."""


class VectorError(TilecarError):
    """A labels, area or results file cannot be used."""


class ModelError(TilecarError):
    """A model cannot be loaded or trained."""


class OutputError(TilecarError):
    """A result cannot be written where it was asked for."""


class ClusterError(TilecarError):
    """The scheduler or its workers cannot run the scan."""


class IncompleteScanWarning(UserWarning):
    """Some ground could not be read, so its cars are missing from the result."""
