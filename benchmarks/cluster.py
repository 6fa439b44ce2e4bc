"""A scheduler and workers on loopback, started with Dask's own commands."""

import subprocess
import sys
from pathlib import Path


class Cluster:
    """A context manager that ends the processes that it started."""

    def __init__(self, folder: Path) -> None:
        self.file, self.processes = folder / "scheduler.json", []
        self.file.unlink(missing_ok=True)
        self.scheduler = self._start("scheduler", "--port", "0")

    def _start(self, role: str, *options: str) -> subprocess.Popen:
        command = [sys.executable, "-m", "dask", role, "--scheduler-file", self.file, "--host", "127.0.0.1"]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", *options]
        with self.file.with_name("cluster.log").open("a") as log:
            self.processes.append(subprocess.Popen(command, stdout=log, stderr=log))
        return self.processes[-1]

    def add_worker(self, *options: str, threads: int = 1) -> subprocess.Popen:
        return self._start("worker", "--nthreads", str(threads), *(options or ["--no-nanny"]))

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *error: object) -> None:
        for process in reversed(self.processes):
            process.terminate()
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                process.kill()
