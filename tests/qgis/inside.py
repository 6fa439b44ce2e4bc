"""Runs inside QGIS's own Python, and prints what it saw as JSON."""

import json
import os
import runpy
import sys

from qgis.core import (
    QgsApplication,
    QgsFeatureRequest,
    QgsMapRendererSequentialJob,
    QgsMapSettings,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProject,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QSize


def look(uri, expression):
    layer = QgsVectorLayer(uri, "layer", "ogr")
    painted = []
    for zoom in (1, 8, 60):
        settings, extent = QgsMapSettings(), layer.extent()
        extent.scale(1.1 * zoom)
        settings.setLayers([layer])
        settings.setDestinationCrs(layer.crs())
        settings.setOutputSize(QSize(600, 450))
        settings.setExtent(extent)
        job = QgsMapRendererSequentialJob(settings)
        job.start()
        job.waitForFinished()
        image = job.renderedImage()
        image.save(f"{uri.replace('|layername=', '-')}-{zoom}.png")
        painted.append(len(set(image.constBits().asstring(image.byteCount()))) > 1)
    rules = layer.renderer().rootRule().children()
    return {
        "rules": [rule.label() for rule in rules],
        "broken": [r.label() for r in rules if r.filter() and r.filter().hasParserError()],
        "painted": painted,
        "matches": len(list(layer.getFeatures(QgsFeatureRequest().setFilterExpression(expression)))),
        "checkboxes": [field.name() for field in layer.fields() if field.editorWidgetSetup().type() == "CheckBox"],
    }


def browse(uri, edit):
    layer = QgsVectorLayer(uri, "layer", "ogr")
    layer.startEditing()
    first = next(layer.getFeatures())
    if edit:
        layer.deleteFeature(first.id())
    return layer.commitChanges()


def process(script, parameters, cancel):
    os.environ.update(PYTHONHOME="/nowhere", PROJ_DATA="/nowhere", GDAL_DATA="/nowhere")  # must not be passed on
    algorithm = runpy.run_path(script)["ScanWithTilecar"]().create()
    context, feedback, progress = QgsProcessingContext(), QgsProcessingFeedback(), []
    context.setProject(QgsProject.instance())
    feedback.progressChanged.connect(lambda value: (progress.append(value), cancel and feedback.cancel()))
    feedback.setProgress(-1 if not cancel else 1)
    results, _ = algorithm.run(parameters, context, feedback)
    loaded = {d.name: QgsVectorLayer(uri).featureCount() for uri, d in context.layersToLoadOnCompletion().items()}
    return {"results": results, "loaded": loaded, "progress": progress[1:], "log": feedback.textLog()}


if __name__ == "__main__":
    application, messages = QgsApplication([], False), []
    application.initQgis()
    application.messageLog().messageReceived.connect(lambda text, tag, level: level and messages.append(text))
    answers = [globals()[name](*arguments) for name, *arguments in json.loads(sys.argv[1])]
    print(json.dumps({"answers": answers, "warnings": messages}), flush=True)
    os._exit(0)  # QGIS may crash while Python shuts down
