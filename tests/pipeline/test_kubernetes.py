import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml


@pytest.mark.skipif(sys.platform == "win32", reason="runs a shell script")
@pytest.mark.parametrize(
    ("statuses", "attempts", "status"),
    [("0", 1, 0), ("3", 1, 0), ("2", 1, 2), ("137 1 0", 3, 0), ("1 1 1 0", 3, 1)],
)
def test_the_job_tries_again_and_then_ends(statuses, attempts, status, tmp_path):
    job, _ = yaml.safe_load_all((Path(__file__).parents[2] / "deploy/kubernetes.yaml").read_text())
    pod = job["spec"]["job"]["spec"]
    (tmp_path / "tilecar").write_text(
        f"#!/bin/sh\necho >> calls\nexit $(echo {statuses} | cut -d' ' -f$(grep -c '' calls))"
    )
    (tmp_path / "tilecar").chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.defpath}"}
    done = subprocess.run(pod["containers"][0]["command"], cwd=tmp_path, env=environment)
    assert (pod["restartPolicy"], len((tmp_path / "calls").read_text()), done.returncode) == ("Never", attempts, status)
