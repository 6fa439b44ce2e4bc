"""Runs `tilecar scan` on workers that dask-jobqueue submits. `scan.sbatch` starts it."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from dask_jobqueue import SLURMCluster
from distributed import Security

CORES, JOBS = int(os.environ.get("CORES", 4)), int(os.environ.get("JOBS", 4))


def tls_environment(security: Security, folder: Path) -> dict[str, str]:
    """Return the settings with which a client in another process may connect."""
    environment = {"DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}
    secrets = {
        "CA_FILE": security.tls_ca_file,
        "CLIENT__CERT": security.tls_client_cert,
        "CLIENT__KEY": security.tls_client_key,
    }
    for name, text in secrets.items():
        (folder / name).write_text(text)
        environment[f"DASK_DISTRIBUTED__COMM__TLS__{name}"] = str(folder / name)
    return environment


def main() -> int:
    stopped_by: list[int] = []
    security, host = Security.temporary(), os.environ.get("SCHEDULER_HOST")
    # The workers' keys go in a private folder beside the job's log, which every node can read.
    with tempfile.TemporaryDirectory(prefix=".tilecar-keys-", dir=Path.cwd()) as folder:
        environment = os.environ | tls_environment(security, Path(folder))
        with SLURMCluster(
            cores=CORES,
            processes=CORES,
            memory=f"{CORES * int(os.environ.get('GB_PER_CORE', 2))}GB",
            walltime=os.environ.get("WALLTIME", "04:00:00"),
            queue=os.environ.get("SLURM_JOB_PARTITION"),
            job_name="tilecar-worker",
            security=security,
            shared_temp_directory=folder,
            scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0", "host": host},
            worker_extra_args=["--no-dashboard", *(["--host", host] if host == "127.0.0.1" else [])],
        ) as cluster:
            cluster.adapt(minimum_jobs=JOBS, maximum_jobs=JOBS)  # which also replaces the jobs that end
            command = [sys.executable, "-m", "tilecar", "scan", *sys.argv[1:], "--scheduler", cluster.scheduler_address]
            with subprocess.Popen(command, env=environment) as scan:  # it waits for as long as the workers queue
                for number in (signal.SIGTERM, signal.SIGUSR1):
                    signal.signal(number, lambda number, _: (stopped_by.append(number), scan.terminate()))
    if signal.SIGUSR1 in stopped_by and scan.returncode not in (0, 3):  # the time limit is near
        subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]], check=True)
    return scan.returncode


if __name__ == "__main__":
    sys.exit(main())
