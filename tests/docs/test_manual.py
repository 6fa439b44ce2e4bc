"""The manual agrees with the program."""

import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pytest
from PIL import Image

import tilecar
from tilecar.cli import tilecar as program
from tilecar.core import boxes

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("name", program.commands)
def test_the_reference_lists_exactly_the_real_options(name):
    section = (ROOT / "docs/reference.md").read_text("utf-8").partition(f"\n## {name}\n")[2].partition("\n## ")[0]
    listed = {option for row in re.findall(r"^\| `.*?` \|", section, re.M) for option in re.findall(r"--[\w-]+", row)}
    parameters = program.commands[name].params
    assert listed == {each.opts[-1] for each in parameters if isinstance(each, click.Option)}
    keywords = inspect.signature(getattr(tilecar, name)).parameters
    assert {each.name for each in parameters} - {"as_json", "quiet"} <= set(keywords)


def test_every_command_in_the_manual_parses():
    text = "\n".join(page.read_text("utf-8") for page in PAGES).replace("\\\n", "")
    lines = [line for line in re.findall(r"^tilecar (\w+ .*)$", text, re.M) if line.split()[0] in program.commands]
    assert len(lines) > 20
    for name, *words in (shlex.split(line, comments=True) for line in lines):
        program.commands[name].make_context(name, words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_help_loads_no_heavy_library():
    code = "import sys, tilecar.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "dask", "rasterio", "pandas"} & set(loaded)


def test_the_yolo_script_puts_labels_on_their_cars(town, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir(), Path("labels").mkdir()
    Image.fromarray(town.pixels).save("images/town.jpg", quality=90)
    corners = boxes.corners(boxes.transformed(town.cars, ~town.transform)) / town.pixels.shape[1::-1]
    np.savetxt("labels/town.txt", np.column_stack([np.zeros(len(corners)), corners.mean(1), np.ptp(corners, axis=1)]))
    [script] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/adapting.md").read_text("utf-8"), re.S)
    exec(script, {})
    tilecar.scan("images", "cars.gpkg", crs="EPSG:32632")
    assert tilecar.evaluate("cars.gpkg", "labels.gpkg")["f1"] > 0.98
