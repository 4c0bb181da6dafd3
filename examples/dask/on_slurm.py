"""Gets one Slurm job with a Dask worker, and asks it for the job's id."""

import os

from distributed import Client

from watchbill.integrations.dask import SLURMCluster

with SLURMCluster(cores=1, memory="1GB", walltime="30") as cluster, Client(cluster) as client:
    cluster.scale(jobs=1)
    print("The worker is in job", client.submit(os.getenv, "SLURM_JOB_ID").result())
