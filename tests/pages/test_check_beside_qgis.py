import os
import shutil
import subprocess

import tilecar

from ..qgis.test_qgis import PYTHON
from ..scenery import needs
from .survey import cars_of, finish, first_with_cars, marks, new_car

EDITOR = """
import sys
from qgis.core import QgsApplication, QgsVectorLayer
application = QgsApplication([], False)
application.initQgis()
layer = QgsVectorLayer(sys.argv[1] + "|layername=cars")
print(layer.startEditing() and layer.featureCount(), flush=True)
print(layer.deleteFeature(int(input())) and layer.commitChanges(), flush=True)
"""


def test_what_the_page_saves_while_qgis_is_editing_survives_its_save(draw, tmp_path):
    has_qgis = shutil.which(PYTHON) and not subprocess.run([PYTHON, "-I", "-c", "import qgis"]).returncode
    needs(has_qgis, f"QGIS is not installed for {PYTHON}")
    labels = draw(4)
    environment = {**os.environ, "QT_QPA_PLATFORM": "offscreen", "HOME": str(tmp_path), "PYTHONPATH": ""}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tilecar.check(labels, browser=False, wait=False) as page,
        subprocess.Popen([PYTHON, "-c", EDITOR, labels], env=environment, **pipes) as qgis,
    ):
        before, plot = int(qgis.stdout.readline()), first_with_cars(page)
        assert finish(page, plot, new_car(plot, 3, 4), new_car(plot, 9, 4))["saved"]
        assert qgis.communicate(f"{cars_of(plot)[0]['id']}\n")[0].strip() == "True"
    assert len(marks(labels)[0]) == before + 2 - 1
