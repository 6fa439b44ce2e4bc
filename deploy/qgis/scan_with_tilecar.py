"""A QGIS Processing script that runs `tilecar scan` and `tilecar parking`, and loads the result.

It needs nothing installed in QGIS. Add it in the Processing Toolbox with "Add Script to Toolbox".
"""

import os
import queue
import re
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

from qgis.core import (
    QgsApplication,
    QgsCoordinateReferenceSystem,
    QgsProcessing,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterExtent,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterFile,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
    QgsProcessingUtils,
    QgsSettings,
)

# What QGIS sets for its own Python, PROJ and GDAL. tilecar brings other versions, which these would break.
QGIS_OWN = re.compile(
    r"PYTHON.*|PROJ_(LIB|DATA)|GDAL_(DATA|DRIVER_PATH|PYTHON_DRIVER_PATH)|GEOTIFF_CSV|(DY)?LD_.*|QT_.*|QGIS_.*|OSGEO4W_.*"
)
SETTING = "tilecar/command"
PROGRESS = re.compile(r"Scanning +(\d+)%")
WEB_PROVIDERS = ("wms", "arcgismapserver", "arcgisimageserver")  # the first serves WMTS and XYZ too
SCAN_LAYERS = ("coverage", "doubtful", "cars")
STUDY_LAYERS = ("coverage", "car_parks", "bays", "kerbs", "cars")
OPTIONAL_LAYERS = {"kerbs": "STREETS", "car_parks": "CAR_PARKS", "bays": "BAYS"}


def clean_environment() -> dict:
    """Return this process's environment without QGIS's libraries."""
    environment = {name: value for name, value in os.environ.items() if not QGIS_OWN.fullmatch(name.upper())}
    own = [Path(root) for root in (os.environ.get("OSGEO4W_ROOT"), QgsApplication.prefixPath()) if root]
    own = [root for root in own if root not in (Path("/"), Path("/usr"), Path("/usr/local"))]
    folders = environment.get("PATH", "").split(os.pathsep)
    environment["PATH"] = os.pathsep.join(f for f in folders if not any(Path(f).is_relative_to(root) for root in own))
    return {**environment, "PYTHONIOENCODING": "utf-8"}


class ScanWithTilecar(QgsProcessingAlgorithm):
    def name(self):
        return "tilecar_scan"

    def displayName(self):
        return "Find cars and study parking with tilecar"

    def shortHelpString(self):
        return (
            "Scans an orthophoto or a web layer, or a part of it, for cars. A cancelled scan goes on where it stopped "
            "when run again.\n"
            "With streets, car parks or bays, it then says how full each kerb, car park and bay is. To do only that, "
            "give an earlier scan in place of the orthophoto."
        )

    def createInstance(self):
        return ScanWithTilecar()

    def initAlgorithm(self, config=None):
        command, files = QgsSettings().value(SETTING, "tilecar"), "GeoPackage (*.gpkg)"
        lines, areas = [QgsProcessing.TypeVectorLine], [QgsProcessing.TypeVectorPolygon]
        areas_or_points = [*areas, QgsProcessing.TypeVectorPoint]
        for parameter in (
            QgsProcessingParameterRasterLayer("INPUT", "Orthophoto or web layer", optional=True),
            QgsProcessingParameterExtent("EXTENT", "Only this extent", optional=True),
            QgsProcessingParameterString("DATE", "When it was flown, as in 2026-04-12T10:30", optional=True),
            QgsProcessingParameterFile("SCAN", "Or an earlier scan", extension="gpkg", optional=True),
            QgsProcessingParameterFeatureSource("STREETS", "Streets", lines, optional=True),
            QgsProcessingParameterFeatureSource("CAR_PARKS", "Car parks", areas, optional=True),
            QgsProcessingParameterFeatureSource("BAYS", "Bays", areas_or_points, optional=True),
            QgsProcessingParameterFile("LABELS", "A checked sample of that scan", extension="gpkg", optional=True),
            QgsProcessingParameterString("MODEL", "Model: a name or a .tilecar file", "default"),
            QgsProcessingParameterString("COMMAND", "The tilecar program, with its full path", command),
            QgsProcessingParameterBoolean("OVERWRITE", "Replace earlier results", False),
            QgsProcessingParameterFileDestination("OUTPUT", "Cars", files, optional=True),
            QgsProcessingParameterFileDestination("STUDY", "Parking study", files, optional=True),
        ):
            self.addParameter(parameter)

    def processAlgorithm(self, parameters, context, feedback):
        self.environment, named = (
            clean_environment(),
            self.parameterAsString(parameters, "COMMAND", context).strip(' "'),
        )
        self.program = shutil.which(named, path=self.environment["PATH"])
        if self.program is None:
            raise QgsProcessingException(f"{named} was not found. Give the full path of the tilecar program.")
        QgsSettings().setValue(SETTING, named)
        cars, inputs = (
            self.parameterAsFile(parameters, "SCAN", context),
            self.study_inputs(parameters, context, feedback),
        )
        if cars and not inputs:
            raise QgsProcessingException("To study an earlier scan, choose streets, car parks or bays.")
        results = {"OUTPUT": cars or self.scan(parameters, context, feedback)}
        if inputs and not feedback.isCanceled():
            results["STUDY"] = self.study([*inputs, "--", results["OUTPUT"]], parameters, context, feedback)
        if feedback.isCanceled():
            return {}
        output, names = (results["STUDY"], STUDY_LAYERS) if inputs else (results["OUTPUT"], SCAN_LAYERS)
        for name in names:
            if name not in OPTIONAL_LAYERS or parameters.get(OPTIONAL_LAYERS[name]):
                details = QgsProcessingContext.LayerDetails(name, context.project(), name)
                details.forceName = True
                context.addLayerToLoadOnCompletion(f"{output}|layername={name}", details)
        return results

    def scan(self, parameters, context, feedback):
        """Return the file that was written, which has another name if the one asked for was open."""
        layer = self.parameterAsRasterLayer(parameters, "INPUT", context)
        if layer is None:
            raise QgsProcessingException("Choose an orthophoto, a web layer or an earlier scan.")
        is_file = layer.providerType() == "gdal"
        if not is_file and layer.providerType() not in WEB_PROVIDERS:
            raise QgsProcessingException("tilecar cannot read this kind of layer. Export it as a GeoTIFF first.")
        if not is_file and not parameters.get("EXTENT"):
            raise QgsProcessingException("Choose an extent, since a web layer may cover the whole world.")
        words = ["scan", *self.output_options("OUTPUT", parameters, context)]
        words.append(f"--model={self.parameterAsString(parameters, 'MODEL', context)}")
        words += [f"--crs={layer.crs().toWkt()}"] * (is_file and layer.crs().isValid())
        if date := self.parameterAsString(parameters, "DATE", context).strip():
            words.append(f"--date={date}")
        with tempfile.TemporaryDirectory() as folder:
            if parameters.get("EXTENT"):
                area = self.parameterAsExtentGeometry(
                    parameters, "EXTENT", context, QgsCoordinateReferenceSystem("EPSG:4326")
                )
                Path(folder, "extent.geojson").write_text(area.asJson(), "utf-8")
                words.append(f"--aoi={Path(folder, 'extent.geojson')}")
            return self.run_tilecar([*words, "--", layer.source()], feedback).partition(" s: ")[2]

    def study_inputs(self, parameters, context, feedback):
        """Return the options that name them. QGIS exports a layer that is filtered, selected or not a file."""
        options = []
        for name in filter(parameters.get, OPTIONAL_LAYERS.values()):
            path, layer = self.parameterAsCompatibleSourceLayerPathAndLayerName(
                parameters, name, context, ["gpkg", "shp", "geojson"], "gpkg", feedback
            )
            options.append(f"--{name.lower().replace('_', '-')}={path}" + f"|layername={layer}" * bool(layer))
        return options

    def study(self, arguments, parameters, context, feedback):
        """Return the file that was written."""
        words = ["parking", *self.output_options("STUDY", parameters, context)]
        if labels := self.parameterAsFile(parameters, "LABELS", context):
            words.append(f"--labels={labels}")
        return self.run_tilecar([*words, *arguments], feedback).partition("): ")[2]

    def output_options(self, name, parameters, context):
        output = self.parameterAsFileOutput(parameters, name, context)
        output = output or QgsProcessingUtils.generateTempFilename(f"{name.lower()}.gpkg")
        return [f"--output={output}", *["--overwrite"] * self.parameterAsBoolean(parameters, "OVERWRITE", context)]

    def run_tilecar(self, words, feedback):
        """Return the first line of the summary. The command is never logged, since a web layer may hold a key."""
        status, summary, messages = self.run_program([self.program, *words], self.environment, feedback)
        if feedback.isCanceled():
            return ""
        if status not in (0, 3):
            raise QgsProcessingException(messages[-1] if messages else f"tilecar ended with status {status}.")
        if status == 3:
            feedback.reportError("Some ground could not be read. It is marked as failed in the coverage layer.")
        for line in summary.splitlines():
            feedback.pushInfo(line)
        return summary.partition("\n")[0]

    @staticmethod
    def run_program(command, environment, feedback):
        """Return the exit status, the summary and the messages."""
        lines, messages = queue.SimpleQueue(), []
        with subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        ) as process:
            threading.Thread(target=lambda: [*map(lines.put, process.stderr), lines.put(None)], daemon=True).start()
            while not feedback.isCanceled():
                try:
                    line = lines.get(timeout=0.1)
                except queue.Empty:
                    continue
                if line is None:
                    break
                if found := PROGRESS.search(line):
                    feedback.setProgress(int(found[1]))
                elif line.strip():
                    messages.append(line.strip())
                    feedback.pushConsoleInfo(messages[-1])
            else:
                process.terminate()
            summary = process.stdout.read().strip()
        return process.returncode, summary, messages
