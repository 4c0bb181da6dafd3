"""SLURMCluster and SGECluster against dask-jobqueue's own. The scheduler reads both headers."""

import os
import re
import subprocess
import sys
from pathlib import Path

import dask.config
import pytest
from distributed import Client

from tests.systems.batch import machines
from tests.systems.batch.user import until
from tests.systems.frameworks.site import HOST, ROOT, manual
from tests.systems.gridengine.scheduler import GridEngine
from watchbill import InvalidArgumentError, NodeFailedError
from watchbill.integrations.dask import SGECluster, SLURMCluster

EXAMPLE = ROOT / "examples/dask/on_slurm.py"
SMALL = {"cores": 1, "memory": "1GB", "queue": "main"}
# What makes the job what it is, in the words of `scontrol show job`.
FIELDS = "Partition|Account|TimeLimit|NumCPUs|MinMemoryNode|TresPerNode|Features|Licenses|Nice"
SGE_PROGRAM = """
import os, sys
from distributed import Client
from watchbill.integrations.dask import SGECluster

with SGECluster(nanny=False, log_directory="logs") as cluster, Client(cluster) as client:
    cluster.scale(1)
    for name in ("NSLOTS", "QUEUE", "FROM_CALLER", "JOB_ID"):
        print(client.submit(os.getenv, name).result())
    print(cluster.job_header)
assert "dask_jobqueue" not in sys.modules
"""
PACKED_PROGRAM = """
import os
from distributed import Client
from watchbill.integrations.dask import SLURMCluster

size = {"cores": 1, "memory": "1GB", "nanny": False}
with SLURMCluster(pack=True, **size) as cluster, Client(cluster) as client:
    cluster.scale(2)
    client.wait_for_workers(2)
    print(*set(client.run(os.getenv, "SLURM_JOB_ID").values()))
"""
SGE_CONFIG = """
jobqueue:
  sge:
    cores: 2
    memory: 1GB
    queue: main@login
    walltime: "1500"
    resource-spec: mem_free=1M,fast
    job-extra-directives: [-pe smp 2, -V, -cwd]
"""


@pytest.fixture
def as_slurm_reads(slurm):
    def read(header):
        script = f"#!/bin/sh\n{header}\ntrue\n"
        job = slurm.run("sbatch", "--parsable", "--hold", input=script).strip()
        return dict(re.findall(rf"\b({FIELDS})=(\S+)", slurm.run("scontrol", "show", "job", job)))

    return read


@pytest.fixture
def as_new_user(tmp_path):
    """Runs Python as an ordinary user who has no service, and stops the one that was started."""
    home = machines.HOME / tmp_path.name
    (home / ".config/dask").mkdir(parents=True)
    subprocess.run(["chown", "-R", machines.USER, home], check=True)
    env = {name: value for name, value in os.environ.items() if not name.startswith("WATCHBILL_")}
    env |= {"HOME": str(home), "FROM_CALLER": "yes"}

    def run(scheduler, *words):
        env.update(scheduler.env if scheduler else {})
        options = {"user": machines.UID, "group": machines.UID, "cwd": home, "env": env}
        done = subprocess.run([sys.executable, *words], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run.home = home
    yield run
    run(None, "-m", "watchbill", "stop")


def test_the_manuals_example_needs_no_service_and_leaves_no_job(slurm, as_new_user):
    assert f"```python\n{EXAMPLE.read_text()}```" in manual("dask")
    assert re.fullmatch(r"The worker is in job \d+\n", as_new_user(slurm, EXAMPLE))
    until(lambda: not slurm.jobs())
    assert "slurm/main" in as_new_user(
        slurm, "-m", "watchbill", "ls", "dask-worker", "--all", "--json"
    )


def test_grid_engine_gets_what_jobqueue_yaml_says(as_new_user):
    engine = GridEngine(
        machines.ROOT / "gridengine", [HOST._replace(name=machines.LOGIN)], 21000
    ).start()
    (as_new_user.home / ".config/dask/jobqueue.yaml").write_text(SGE_CONFIG)
    slots, queue, variable, job, *header = as_new_user(engine, "-c", SGE_PROGRAM).splitlines()
    assert (slots, queue, variable) == ("2", "main", "yes")
    lines = ("-q main", "-l h_rt=1500", "-l mem_free=1M", "-l fast", "-l hostname=login")
    assert sorted(header) == sorted(f"#$ {line}" for line in (*lines, "-pe smp 2"))
    assert "Start worker at" in (as_new_user.home / f"logs/dask-worker.o{job}").read_text()


@pytest.mark.parametrize(
    "options",
    [
        {"cores": 4, "memory": "8g", "account": "physics", "walltime": "30"},
        {"cores": 4, "memory": "500 MB", "job_cpu": 2, "job_mem": "3GB", "walltime": "10:30"},
        {"job_mem": 1500, "walltime": "0-0:45", "job_directives_skip": ["-n 1"]},
        {"cores": 2, "memory": "1TB", "job_directives_skip": ["--mem", "--cpus-per-task"]},
        {"job_extra_directives": ["-c 3 --mem=2G", "-t5", "--gres=gpu:2", "-N 1 # one"]},
        {"job_extra_directives": ['-C "fast"', "-L solver:1", "--nice=7", "--mem=0"]},
        {"job_directives_skip": ["--gres"], "job_extra_directives": ["--gres=gpu:1"]},
        {"job_script_prologue": ["#SBATCH --nice=3", "true", "#SBATCH --nice=4"]},
    ],
)
def test_slurm_makes_the_same_job_of_both_headers(as_slurm_reads, options):
    from dask_jobqueue.slurm import SLURMJob

    options = SMALL | options
    theirs = SLURMJob("tcp://login:1", name="theirs", **options)
    with SLURMCluster(**options) as cluster:
        ours = cluster.job_script()
        assert as_slurm_reads(cluster.job_header) == as_slurm_reads(
            theirs.job_script().rpartition(sys.executable)[0]
        )
    counts = r"--(?:nthreads|nworkers|death-timeout) \d+"
    assert sorted(re.findall(counts, ours)) == sorted(re.findall(counts, theirs.job_script()))


def test_memory_by_the_cpu_takes_the_place_of_a_skipped_line():
    options = {"job_directives_skip": ["--mem"], "job_extra_directives": ["--mem-per-cpu=100"]}
    with SLURMCluster(**SMALL, job_cpu=3, **options) as cluster:
        assert re.findall("--mem.*", cluster.job_header) == ["--mem=300M"]


async def test_sbatchs_variables_override_arguments_as_they_do_for_sbatch(monkeypatch):
    monkeypatch.setenv("SBATCH_ACCOUNT", "physics")
    async with SLURMCluster(**SMALL, account="other", asynchronous=True) as cluster:
        assert re.findall("--account=.*", cluster.job_header) == ["--account=physics"]


def test_a_worker_gets_the_config_the_shell_and_the_callers_variables(slurm, monkeypatch):
    monkeypatch.setenv("FROM_CALLER", "solver=1")
    section = {**SMALL, "name": "primes", "env-extra": ["false", "OWN=mine", "export SEEN=$OWN"]}
    with (
        dask.config.set({"jobqueue.site": section}),
        pytest.warns(FutureWarning, match="env_extra"),
    ):
        cluster = SLURMCluster(
            1,
            config_name="site",
            nanny=False,
            security=True,
            log_directory="logs",
            worker_extra_args=["--resources $FROM_CALLER"],
        )
    with cluster, Client(cluster) as client:
        assert client.submit(os.getenv, "SEEN", resources={"solver": 1}).result() == "mine"
        [(job, name)] = slurm.jobs().items()
        assert name.startswith("primes") and cluster.workers["SLURMCluster-0"].job_id == job
        assert "export SEEN=$OWN" in cluster.job_script()
        assert "PRIVATE KEY" not in cluster.job_script()
    assert "tls://" in Path(f"logs/primes-{job}.err").read_text()


def test_a_worker_that_cannot_start_says_why_in_both_places(slurm):
    options = {"python": "/no/python", "job_extra_directives": ["-o %x.log"]}
    with (
        SLURMCluster(1, **SMALL, **options) as cluster,
        pytest.raises(NodeFailedError, match="/no/python"),
    ):
        cluster.wait_for_workers(1)
    assert "/no/python" in Path("dask-worker.log").read_text()


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (SLURMCluster, {"memory": None}, "^memory: give each job's"),
        (SLURMCluster, {"memory": "lots"}, "^memory: "),
        (SLURMCluster, {"walltime": "1h"}, "^walltime: .* write minutes"),
        (SLURMCluster, {"job_mem": "lots"}, "^job_mem: "),
        (SLURMCluster, {"job_cls": object}, "^job_cls: "),
        (SLURMCluster, {"resource_spec": "a=1"}, "^resource_spec: "),
        (SLURMCluster, {"waltime": "30"}, "did you mean 'walltime'"),
        (SLURMCluster, {"config_name": "nonesuch"}, "^config_name: "),
        (SLURMCluster, {"queue": "mian"}, "^queue: .*hpc/main"),
        (SLURMCluster, {"job_extra_directives": ["--array=1-4"]}, "job_extra_directives: .*array"),
        (SGECluster, {"account": "physics"}, "^account: "),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(kind, options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        kind(**SMALL | options)


def test_a_list_of_partitions_that_no_queue_has_uses_the_first_and_warns():
    with (
        pytest.warns(UserWarning, match="jobs go to main alone"),
        SLURMCluster(**SMALL | {"queue": "main,urgent"}) as cluster,
    ):
        assert "--partition=main\n" in cluster.job_script()


def test_packed_workers_share_one_job_with_no_config(slurm, as_new_user):
    [job] = as_new_user(slurm, "-c", PACKED_PROGRAM).split()
    assert list(slurm.jobs()) == [job]
    as_new_user(slurm, "-m", "watchbill", "down", "hosts.packed")
    until(lambda: not slurm.jobs())
