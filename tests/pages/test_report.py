import os
import re
import shutil
import subprocess

import numpy as np

import tilecar

from ..scenery import needs, square, write_scan


def test_the_page_renders_offline_in_chromium(town_scan, town_cars, tmp_path):
    page = tilecar.report(town_scan, tmp_path / "report.html")
    assert not re.findall(r'(?:src|href)="(?!data:)', page.read_text("utf-8"))
    needs(chromium := shutil.which("chromium"), "Chromium is not installed")
    flags = "headless disable-gpu disable-quic no-first-run disable-sync"
    flags += " disable-background-networking disable-component-update"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}/profile"]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", "--window-size=1000,2000", f"--screenshot={tmp_path}/page.png"]
    dom = subprocess.run([*command, "--dump-dom", page.as_uri()], capture_output=True, encoding="utf-8").stdout
    assert f"<b>{len(town_cars)}</b>cars" in dom
    assert dom.count("<figure>") >= 24
    assert (tmp_path / "page.png").stat().st_size > 50_000


def test_it_stays_small_and_text_stays_text(tmp_path):
    coverage = {"scanned": square(0, 0, 5000, 5000), "failed": square(5000, 0, 6000, 900)}
    scan = write_scan(tmp_path / "a&b.gpkg", np.random.default_rng(0).uniform(0, 5000, (50_000, 2)), coverage)
    page = tilecar.report(scan, tmp_path / "report.html").read_text("utf-8")
    assert len(page) < 1e6
    assert all(text in page for text in ("a&amp;b", "&lt;why&gt;", "could not be read", "not at hand", "50,000"))
