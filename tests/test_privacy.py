"""A scan of local files connects nowhere, and stores nothing about the machine."""

import os
import shutil
import subprocess
import sys

import pytest

from .scenery import needs

ON_THREADS = "import sys, tilecar; print(len(tilecar.scan(sys.argv[1])))"
ON_A_WORKER = """
import os, sys, distributed
with distributed.Client(n_workers=1, host="127.0.0.1", dashboard_address=None) as client:
    assert not any(client.run(lambda: os.environ.get("ORT_DISABLE_TELEMETRY")).values())
    import tilecar
    print(len(tilecar.scan(sys.argv[1], client=client)))
"""


@pytest.mark.parametrize("program", [ON_THREADS, ON_A_WORKER], ids=["threads", "worker"])
def test_no_telemetry(program, small_file, tmp_path):
    needs(all(map(shutil.which, ["unshare", "strace", "ip"])), "unshare, strace or ip is not installed")
    if subprocess.run(["unshare", "-rn", "true"]).returncode:
        pytest.skip("this system allows no network namespace")
    (home := tmp_path / "home").mkdir()
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    closed = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    traced = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect", "-o", tmp_path / "calls"]
    command = [*closed, *traced, sys.executable, "-c", program, small_file]
    assert int(subprocess.check_output(command, env=environment | {"HOME": str(home)})) > 10
    calls = [line for line in (tmp_path / "calls").read_text().splitlines() if "AF_INET" in line]
    assert [line for line in calls if "127.0.0.1" not in line or "htons(53)" in line] == []
    assert [path for path in home.rglob("*") if path.is_file()] == []
