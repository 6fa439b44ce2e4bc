"""What a result records about itself, and the version of that record.

Each field is one JSON item, in whichever way the file's format holds metadata. A new field needs a default, since
older files lack it. A change that an older tilecar would misread needs a new `format`.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from typing import Any, ClassVar, Self

from tilecar.core.errors import VectorError
from tilecar.core.terms import NON_COMMERCIAL, NON_COMMERCIAL_CREDIT, NON_COMMERCIAL_FINGERPRINTS, UNSTATED
from tilecar.core.version import __version__


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """What all results record."""

    kind: ClassVar[str] = ""
    """Which command's result it is."""
    format: int = 1
    version: str = __version__
    """Of the tilecar that wrote it."""
    date: str | None = None
    """When the imagery was taken, in ISO 8601 and as exactly as is known. Several flights are `FIRST/LAST`."""
    attribution: list[str] = field(default_factory=list)
    """Whom the imagery's publisher asks to be credited."""
    model_terms: str = ""
    """On what terms the model that found the cars may be used."""
    model_credits: list[str] = field(default_factory=list)
    """Whose data it learnt from."""
    model_accuracy: str = ""
    """A sentence on how well it did on ground that it had not learnt from."""

    @property
    def inherited(self) -> dict[str, Any]:
        """The fields that pass from a scan to every result that is made from it."""
        names = ("date", "attribution", "model_terms", "model_credits", "model_accuracy")
        return {name: getattr(self, name) for name in names}

    def items(self) -> dict[str, Any]:
        """Return the record as JSON values."""
        return {"kind": self.kind} | {name: value for name, value in asdict(self).items() if value is not None}

    @classmethod
    def parse(cls, items: Mapping[str, Any], name: object) -> Self:
        """Build the record from a file's items. `name` is for messages."""
        if items.get("format", 1) > _NEWEST.get(items.get("kind", cls.kind), 1):
            raise VectorError(f"{name} is of format {items['format']}, from a newer tilecar. Upgrade tilecar.")
        return _built(cls, items)


def _built(kind: Any, items: Mapping[str, Any]) -> Any:
    given = (each for each in fields(kind) if items.get(each.name) is not None)
    return kind(**{f.name: _built(f.type, items[f.name]) if is_dataclass(f.type) else items[f.name] for f in given})


@dataclass(frozen=True)
class ScanSettings:
    """What the user asked of a scan."""

    min_score: float = 0
    aoi: str | None = None
    exclude: str | None = None
    bands: str | None = None
    crs: str | None = None
    allow_overlap: bool = False
    layer: str | None = None
    """Of a web service."""


@dataclass(frozen=True)
class WorkingGrid:
    """The pixels that the model was shown."""

    pixel_m: float = 0.1
    block_map_units: float | None = None
    halo_px: int | None = None
    crs: str = "that of most of the ground"
    precedence: str = "not a collar, then the finest pixels, then the name"


@dataclass(frozen=True, kw_only=True)
class ScanMetadata(Metadata):
    """How a scan was made, and what it came to."""

    kind: ClassVar[str] = "scan"
    model: str | None = None
    """The model's fingerprint."""
    recipe: str | None = None
    trained_on: list[dict[str, Any]] | None = None
    """The areas that the model learnt from. Those of a shipped model are too many to copy into each scan."""
    sources: list[str] = field(default_factory=list)
    settings: ScanSettings = ScanSettings()
    stretch: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Black and white, by data type."""
    grid: WorkingGrid = WorkingGrid()
    km2: dict[str, float] = field(default_factory=dict)
    """By the status of the coverage."""
    problems: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.model and not self.model_terms:  # 0.1.0 recorded none, so they are told from its model
            is_adapted = any("held_out" in mark for mark in self.trained_on or [])
            is_limited = is_adapted or self.model in NON_COMMERCIAL_FINGERPRINTS
            object.__setattr__(self, "model_terms", NON_COMMERCIAL if is_limited else UNSTATED)
            object.__setattr__(self, "model_credits", [NON_COMMERCIAL_CREDIT] * is_limited)

    @property
    def terms(self) -> str:
        """The model's terms of use, or that it states none."""
        return self.model_terms or UNSTATED

    @property
    def brief(self) -> "ScanMetadata":
        """The record without its long lists, to be kept in a result that is made from the scan."""
        return replace(self, trained_on=None, problems=self.problems[:20])


@dataclass(frozen=True, kw_only=True)
class LabelsMetadata(Metadata):
    """How a sample was drawn. Other labels record nothing."""

    kind: ClassVar[str] = "labels"
    format: int = 2
    seed: int | None = None
    model: str | None = None
    sampled_ground: dict[str, str] | None = None
    """Its `wkt` and its `crs`."""
    scan: str | None = None
    """The file that it was drawn from, relative to its own folder."""
    scanned: ScanMetadata = ScanMetadata()
    """How that scan was made, which is enough to open its imagery again."""
    design: dict[str, Any] | None = None
    """What it takes to draw more plots."""


@dataclass(frozen=True, kw_only=True)
class CountMetadata(Metadata):
    """The totals of a count."""

    kind: ClassVar[str] = "count"
    format: int = 2
    totals: dict[str, Any] = field(default_factory=dict)
    counted: str = ""
    """What a car is, in words."""
    scanned: ScanMetadata = ScanMetadata()
    """How the scan behind it was made."""


@dataclass(frozen=True, kw_only=True)
class ComparisonMetadata(CountMetadata):
    """The totals of a comparison."""

    kind: ClassVar[str] = "comparison"
    scanned_before: ScanMetadata = ScanMetadata()
    """`scanned` is the later flight."""


@dataclass(frozen=True, kw_only=True)
class StudyMetadata(CountMetadata):
    """The totals of a parking study."""

    kind: ClassVar[str] = "study"
    format: int = 1
    settings: dict[str, Any] = field(default_factory=dict)
    """The lengths by which spaces were estimated, and the names of the inputs."""


@dataclass(frozen=True, kw_only=True)
class EvaluationMetadata(Metadata):
    """The figures of an evaluation."""

    kind: ClassVar[str] = "evaluation"
    figures: dict[str, float] = field(default_factory=dict)


_NEWEST = {each.kind: each.format for each in (LabelsMetadata, CountMetadata, ComparisonMetadata)}
"""The kinds of result whose format is past version 1."""
