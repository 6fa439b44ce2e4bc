"""The imagery behind a scan, opened again as the scan read it."""

from tilecar.core.errors import SourceError
from tilecar.core.grid import Bounds, Frame, Grid
from tilecar.core.picture import Picture
from tilecar.imagery.stretch import Stretch
from tilecar.imagery.survey import Source, open_survey
from tilecar.results.polygons import touched
from tilecar.results.scan_file import ScanFile


class ScannedImagery:
    """Cuts pictures from it, in the scan's CRS."""

    def __init__(self, scan: ScanFile, source: Source | None) -> None:
        """`source` says where the imagery is, if not where the scan found it."""
        if source is None:
            source = scan.facts.get("sources", [])
        settings, gsd_m = scan.facts.get("settings", {}), scan.facts.get("grid", {}).get("pixel_m", 0.1)
        survey = open_survey(source, gsd_m, crs=settings.get("crs"), bands=settings.get("bands"), allow_overlap=True)
        if survey.blockers:
            raise SourceError(
                f"The imagery of {scan.name} is not at hand: {survey.blockers[0]} Say where it is with --source."
            )
        if not touched(survey.footprints, scan.ground("scanned", survey.crs_wkt)).any():
            raise SourceError(
                f"{survey.tiles[0].name} shows none of the ground of {scan.name}. Give its imagery with --source."
            )
        recorded = {dtype: Stretch(*values) for dtype, values in scan.facts.get("stretch", {}).items()}
        self._mosaic = survey.mosaic(recorded if survey.takes(recorded) else survey.stretches())
        self.crs_wkt, self.inputs, self._gsd_m = survey.crs_wkt, survey.inputs, gsd_m

    def cut(self, bounds: Bounds, margin_m: float) -> tuple[Picture, Frame]:
        """Return the picture over `bounds`, which are in `crs_wkt`, and a margin."""
        frame = Grid(self.crs_wkt, self._gsd_m, round(margin_m / self._gsd_m)).frame(bounds)
        reading = self._mosaic.read(frame)
        if reading.failures and not reading.picture.seen.any():
            raise SourceError(f"{reading.failures[0].why} Replace the file, or say where a good one is with --source.")
        return reading.picture, frame

    def __enter__(self) -> "ScannedImagery":
        return self

    def __exit__(self, *error: object) -> None:
        self._mosaic.reader.close()
