"""A QGIS Processing script that runs the `tilecar` command and loads its result. It needs nothing installed in QGIS.

Add it in the Processing Toolbox with "Add Script to Toolbox".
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
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterExtent,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
    QgsSettings,
)

# What QGIS sets for its own Python, PROJ and GDAL. tilecar brings other versions, which these would break.
QGIS_OWN = re.compile(
    r"PYTHON.*|PROJ_(LIB|DATA)|GDAL_(DATA|DRIVER_PATH|PYTHON_DRIVER_PATH)|GEOTIFF_CSV|(DY)?LD_.*|QT_.*|QGIS_.*|OSGEO4W_.*"
)
SETTING = "tilecar/command"
PROGRESS = re.compile(r"Scanning +(\d+)%")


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
        return "Find cars with tilecar"

    def shortHelpString(self):
        return (
            "Scans an orthophoto, or a part of it, for cars. A cancelled scan goes on where it stopped when run again."
        )

    def createInstance(self):
        return ScanWithTilecar()

    def initAlgorithm(self, config=None):
        command = QgsSettings().value(SETTING, "tilecar")
        self.addParameter(QgsProcessingParameterRasterLayer("INPUT", "Orthophoto"))
        self.addParameter(QgsProcessingParameterExtent("EXTENT", "Only this extent", optional=True))
        self.addParameter(QgsProcessingParameterString("MODEL", "Model: a name or a .tilecar file", "default"))
        self.addParameter(QgsProcessingParameterString("COMMAND", "The tilecar program, with its full path", command))
        self.addParameter(QgsProcessingParameterBoolean("OVERWRITE", "Replace an earlier scan", False))
        self.addParameter(QgsProcessingParameterFileDestination("OUTPUT", "Cars", "GeoPackage (*.gpkg)"))

    def processAlgorithm(self, parameters, context, feedback):
        environment, named = clean_environment(), self.parameterAsString(parameters, "COMMAND", context).strip(' "')
        program = shutil.which(named, path=environment["PATH"])
        if program is None:
            raise QgsProcessingException(f"{named} was not found. Give the full path of the tilecar program.")
        QgsSettings().setValue(SETTING, named)
        layer = self.parameterAsRasterLayer(parameters, "INPUT", context)
        if layer is None or layer.providerType() != "gdal":
            raise QgsProcessingException("tilecar reads image files. Export this layer as a GeoTIFF first.")
        output = self.parameterAsFileOutput(parameters, "OUTPUT", context)
        command = [
            program,
            "scan",
            f"--output={output}",
            f"--model={self.parameterAsString(parameters, 'MODEL', context)}",
        ]
        command += [f"--crs={layer.crs().toWkt()}"] * layer.crs().isValid()
        command += ["--overwrite"] * self.parameterAsBoolean(parameters, "OVERWRITE", context)
        with tempfile.TemporaryDirectory() as folder:
            if parameters.get("EXTENT"):
                area = self.parameterAsExtentGeometry(
                    parameters, "EXTENT", context, QgsCoordinateReferenceSystem("EPSG:4326")
                )
                Path(folder, "extent.geojson").write_text(area.asJson(), "utf-8")
                command.append(f"--aoi={Path(folder, 'extent.geojson')}")
            status, summary, messages = self.run_program([*command, "--", layer.source()], environment, feedback)
        if feedback.isCanceled():
            return {}
        if status not in (0, 3):
            raise QgsProcessingException(messages[-1] if messages else f"tilecar ended with status {status}.")
        if status == 3:
            feedback.reportError("Some ground could not be read. It is marked as failed in the coverage layer.")
        feedback.pushInfo(summary)
        output = summary.partition(" s: ")[2]  # another name, if the one asked for was open
        for name in ("coverage", "doubtful", "cars"):
            details = QgsProcessingContext.LayerDetails(name, context.project(), name)
            details.forceName = True
            context.addLayerToLoadOnCompletion(f"{output}|layername={name}", details)
        return {"OUTPUT": output}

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
