"""Tells what kind of result a report is asked for."""

from pathlib import Path

import pandas as pd

from tilecar.core.errors import VectorError
from tilecar.files import container
from tilecar.files.metadata import ComparisonMetadata, CountMetadata, ScanMetadata, StudyMetadata
from tilecar.files.scan import Cars, open_scan
from tilecar.files.vectors.source import fetched, name_of
from tilecar.pages.report.content import Content
from tilecar.pages.report.of_scan import of_scan
from tilecar.pages.report.of_study import of_study
from tilecar.pages.report.of_two_studies import of_two_studies
from tilecar.pages.report.of_zones import of_comparison, of_count
from tilecar.pages.report.stored import Stored
from tilecar.study.parking.result import Study

_WANTED = "Give the GeoPackage that tilecar scan, count, compare or parking wrote."


def file_behind(result: Cars | Study) -> Cars:
    """Return the file that was written with a count, comparison or study. Anything else is as given."""
    attrs = getattr(result, "attrs", {})
    if not (command := next((each for each in ("count", "compare", "parking") if each in attrs), "")):
        return result
    file = attrs[command].get("output")
    if file is None or not file.lower().endswith(".gpkg"):
        raise VectorError(f"A report is made from the result's file. Call tilecar.{command} with a .gpkg output.")
    return file


def content_of(result: Cars) -> Content:
    """Read a result."""
    if isinstance(result, pd.DataFrame | pd.Series):
        return of_scan(open_scan(result))
    name = name_of(result)
    if name.lower().endswith(".csv"):
        raise VectorError(f"{name} is a table, without the shapes and totals that a report needs. {_WANTED}")
    with fetched(result) as local:
        items = container.items(path := Path(local).expanduser())
        kind = items.get("kind", ScanMetadata.kind)
        if kind == CountMetadata.kind:
            return of_count(Stored(path, name, "count"), CountMetadata.parse(items, name))
        if kind == ComparisonMetadata.kind:
            metadata = ComparisonMetadata.parse(items, name)
            describe = of_two_studies if "by_place" in metadata.totals else of_comparison
            return describe(Stored(path, name, "compare"), metadata)
        if kind == StudyMetadata.kind:
            return of_study(Stored(path, name, "parking"), StudyMetadata.parse(items, name))
        if kind != ScanMetadata.kind:
            raise VectorError(f"{name} holds {kind}, of which there is no report. {_WANTED}")
        return of_scan(open_scan(local))
