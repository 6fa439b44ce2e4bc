from pathlib import Path

import nbclient
import nbformat
import pytest


@pytest.mark.parametrize("name", ["first_scan", "cluster_scan", "parking_study", "cascade"])
def test_the_notebook_runs(name, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(Path(__file__).parents[2] / f"notebooks/{name}.ipynb", 4)
    nbclient.execute(notebook, cwd=tmp_path)
    nbformat.write(notebook, tmp_path / "run.ipynb")
    assert notebook.cells[-1].outputs
