"""What is tested on OpenPBS and on Torque, beside the tests of every batch scheduler."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import SLEEP, run_cli
from tests.systems.batch.scheduler import PATIENCE
from tests.systems.batch.test_start import account
from tests.systems.batch.user import LISTEN, SAYS_GOODBYE, config_for, until
from watchbill import InvalidArgumentError, NodeFailedError

DASK_PYTHON = Path(__file__).parents[3] / ".envs/dask/bin/python"
DASK_PROGRAM = """
import os, sys
from distributed import Client
from watchbill.integrations.dask import PBSCluster

options = dict(cores=2, processes=1, memory="2GB", account="physics", log_directory="logs")
with PBSCluster(**options, job_script_prologue=["cd $PBS_O_WORKDIR"]) as cluster:
    with Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2)
        print(client.submit(sum, client.map(lambda n: n * n, range(1000))).result())
        print(client.submit(os.getcwd).result())
        print(*client.run(os.getenv, "PBS_JOBID").values())
assert "dask_jobqueue" not in sys.modules
"""
DASK_HEADERS = """
import json, sys
from dask_jobqueue.pbs import PBSJob
from watchbill.integrations.dask import PBSCluster

for options in json.loads(sys.argv[1]):
    options = {"cores": 2, "memory": "1GB", **options}
    with PBSCluster(**options) as cluster:
        print(json.dumps([cluster.job_header, PBSJob("tcp://login:1", **options).job_header]))
"""
BROKEN_QUEUES = """
[clusters.hpc.queues.no_runner]
partition = "main"
runner_command = "/opt/nowhere/python -m watchbill.runner"
[clusters.hpc.queues.misnamed]
partition = "nonesuch"
"""


class PbsFamilyTests:
    dask_options = ()
    """Arguments for which dask-jobqueue's header is right on this scheduler."""

    @pytest.fixture
    def with_dask(self, scheduler, tmp_path):
        """Runs a program as a user who has no service."""
        with account(tmp_path, scheduler.env) as home:

            def run(*words):
                env = {**os.environ, **home.env, "WATCHBILL_STATE_DIR": str(home.state_dir)}
                command = [DASK_PYTHON, "-c", *words]
                done = subprocess.run(
                    command, env=env, cwd=tmp_path, capture_output=True, text=True
                )
                assert done.returncode == 0, done.stderr
                return done.stdout.splitlines()

            yield run
            until(lambda: not scheduler.jobs())
            run_cli(home, "stop")

    def test_dask_computes_with_no_service(self, scheduler, with_dask, tmp_path):
        total, folder, jobs = with_dask(DASK_PROGRAM)
        assert (total, folder) == (str(sum(n * n for n in range(1000))), str(tmp_path))
        assert len(set(jobs.split())) == 2
        for job_id in jobs.split():
            assert "Start worker at" in (tmp_path / f"logs/{job_id}.ER").read_text()

    def test_the_same_job_is_made_of_our_header_and_dask_jobqueues(self, scheduler, with_dask):
        def as_read(header):
            job_id = scheduler.submit("held", "-h", script=f"{header}\ntrue")
            shown = scheduler.all_that_is_shown(job_id)
            scheduler.cancel(job_id)
            found = re.findall(r"(Resource_List\S+|Account_Name|Priority|queue) = (.*)", shown)
            return {name: sorted(in_megabytes(value).split(":")) for name, value in found}

        def in_megabytes(text):
            return re.sub(r"(\d+)gb", lambda size: f"{int(size[1]) * 1024}mb", text.lower())

        lines = with_dask(DASK_HEADERS, json.dumps(self.dask_options))
        assert len(lines) == len(self.dask_options)
        for ours, theirs in map(json.loads, lines):
            assert as_read(ours) == as_read(theirs)

    @pytest.mark.parametrize("history", [False, True])
    def test_reasons_with_and_without_job_history(self, user, history):
        with user.scheduler.job_history(history):
            (late,) = user.ask(walltime=user.scheduler.short_walltime)
            (broken,) = user.ask(queue="no_runner")
            running = user.request(gpus=2)
            queued = user.until_queued(*user.ask(gpus=2))
            user.scheduler.cancel(queued.job_id, running.job_id)
            ended = [user.until_ended(node) for node in (late, broken, running, queued)]
        assert [node.reason for node in ended] == ["walltime", "job_ended", *["cancelled"] * 2]
        assert ended[1].exit_code == 127

    def test_a_poll_is_not_told_of_other_peoples_jobs(self, user, wrappers, tmp_path):
        others = [user.scheduler.submit_as_another_user() for _ in range(3)]
        wrappers.inject("qstat", f'$real "$@" | tee -a {tmp_path}/said; exit ${{PIPESTATUS[0]}}')
        node = user.request()
        before = len(wrappers.calls("qstat"))
        until(lambda: len(wrappers.calls("qstat")) > before + 4)
        listed = set(re.findall(r"(?m)^(?:Job Id: )?(\d+\.login)", (tmp_path / "said").read_text()))
        assert node.job_id in listed and not listed.intersection(others)

    def test_a_released_set_has_its_grace_on_every_host(self, user):
        slow = [*SAYS_GOODBYE[:2], SAYS_GOODBYE[2].replace("sleep 1;", "sleep 14;")]
        made = user.start_set(3, slow, per_host=1, stop_grace="60s")
        until(lambda: all("up" in user.log(node) for node in made.nodes))
        user.client.free_node_set(user.app, made.id)
        for node in made.nodes:
            assert "goodbye" in user.until(node, state="finished").log_tail

    def test_qsig_reaches_the_first_host_and_ends_nothing(self, user):
        # Any signal ends a job that Torque runs on several hosts.
        size = 1 if user.scheduler.driver == "torque" else 2
        script = "trap 'echo warned' USR1; echo up; while :; do sleep 1 & wait; done"
        made = user.start_set(size, ["sh", "-c", script], per_host=1)
        until(lambda: all("up" in user.log(node) for node in made.nodes))
        user.scheduler.run("qsig", "-s", "SIGUSR1", made.job_id)
        until(lambda: "warned" in user.log(made.nodes[0]))
        user.output_of(["true"])
        # Torque itself sends it to each process several times.
        assert user.scheduler.driver == "torque" or user.log(made.nodes[0]) == "up\nwarned\n"
        assert {user.now(node).state for node in made.nodes} == {"ready"}

    def test_a_set_is_warned_on_every_host_and_goes_on_in_a_new_job(self, user):
        script = (
            "trap 'echo saved; exit 3' USR1; echo $WATCHBILL_ATTEMPT; "
            "[ $WATCHBILL_ATTEMPT = 2 ] || { sleep 600 & wait; }"
        )
        options = {"walltime": "10m", "warn": "USR1@570s", "restart_on": "walltime"}
        made = user.start_set(2, ["sh", "-c", script], per_host=1, **options)
        for node in made.nodes:
            assert user.until(node, state="finished").job_id != made.job_id
            assert user.log(node) == "1\nsaved\n2\n"

    def test_a_gpu_type_chooses_the_host(self, user):
        assert user.request(gpus=1, gpu_type="a100").host == "node1"

    def test_a_dry_run_knows_of_a_queue_that_is_missing_or_closed(self, user):
        check = user.client.check_request(user.app, command=SLEEP, queue="misnamed")
        assert check.feasibility == "never" and "nonesuch" in check.message
        user.scheduler.qmgr("set queue main enabled = false")
        try:
            assert user.client.check_request(user.app, command=SLEEP).feasibility == "later"
            (node,) = user.ask()
            until(lambda: "not enabled" in user.now(node).scheduler_reason)
        finally:
            user.scheduler.qmgr("set queue main enabled = true")
        user.until(node, state="ready")

    def test_the_doctor_has_a_finding_for_each_queue(self, scheduler, own_service):
        service = own_service(config=config_for(scheduler, BROKEN_QUEUES), args=LISTEN)
        done = run_cli(service, "doctor", "hpc", "--json", f"--timeout={PATIENCE}", check=False)
        found = {one["subject"]: one for one in map(json.loads, done.stdout.splitlines())}
        assert (found["hpc"]["message"], found["hpc/main"]["outcome"]) == (
            "3 of 3 take jobs.",
            "ok",
        )
        assert found["hpc/no_runner"]["cause"] == "runner_not_started"
        assert found["hpc/misnamed"]["cause"] == "refused"

    def test_the_other_driver_names_the_right_one(self, scheduler, own_service):
        other = {"pbs": "torque", "torque": "pbs"}[scheduler.driver]
        config = f'[clusters.hpc]\ndriver = "{other}"\n[clusters.hpc.queues.main]'
        service = own_service(config=config, args=LISTEN, env=scheduler.env)
        cure = f'Set driver = "{scheduler.driver}"'
        assert cure in run_cli(service, "doctor", "hpc", check=False).stdout
        with service.client() as client:
            assert cure in client.check_request("demo", command=SLEEP).message
            with pytest.raises((NodeFailedError, InvalidArgumentError), match=cure):
                client.request_worker("demo", command=SLEEP, timeout=PATIENCE)
        assert not scheduler.jobs()
