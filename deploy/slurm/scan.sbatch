#!/bin/bash
# From the project's root, with tilecar[slurm] on the PATH:
#     JOBS=8 CORES=16 sbatch deploy/slurm/scan.sbatch /data/tiles -o /data/cars.gpkg
# The arguments are those of `tilecar scan`. This job holds the scheduler and the client, and submits JOBS worker
# jobs of CORES cores each. Stopped by SLURM, it keeps its journal and goes on when it is requeued.
#SBATCH --job-name=tilecar
#SBATCH --cpus-per-task=1
#SBATCH --mem=4G
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
exec python "${TILECAR_SLURM:-deploy/slurm/run.py}" "$@"
