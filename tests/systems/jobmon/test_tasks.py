"""One workflow on each back end, and what became of its tasks."""

import pytest

from tests.systems.batch.user import until
from watchbill.runner.process import cgroups

ON_EVERY_BACK_END = {
    "square": {"n": [1, 2, 3], "line": "echo $((n * n)) >> $n.square"},
    "gather": {"after": "square", "line": "cat *.square | tee all"},
    "broken": {"line": "echo 'no such input' >&2; exit 3"},
}
ON_LOCAL = ON_EVERY_BACK_END | {
    "hungry": {
        "line": "dd if=/dev/zero of=/dev/null bs=1100M count=1",
        "compute_resources": {"memory": "100M"},
        "max_attempts": 2,
    },
    "greedy": {
        "line": "true",
        "compute_resources": {"queue": "local:small", "cores": 2, "memory": 4, "runtime": "1h"},
    },
    "moved": {
        "line": "sleep 3",
        "compute_resources": {"queue": "local:brief", "runtime": 2},
        "resource_scales": {"runtime": 149},
        "fallback_queues": ["local:small"],
        "max_attempts": 2,
    },
    "killed": {"line": "if mkdir once; then kill -KILL $PPID; fi", "max_attempts": 2},
    "homeless": {"line": "true", "compute_resources": {"working_dir": "/no/such/folder"}},
    "filed": {
        "line": 'echo "$GREETING"; echo "$JOBMON__DB__SQLALCHEMY_DATABASE_URI." >&2',
        "compute_resources": {"stdout": "out/new", "stderr": "err", "env": {"GREETING": "it's $a"}},
    },
}
ON_SLURM = ON_EVERY_BACK_END | {
    "sized": {
        "line": "echo $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE $SLURMD_NODENAME",
        "compute_resources": {"cores": 2, "memory": "3G", "gpus": 1},
    },
    # The least that Slurm can be asked for is a minute, so the first attempt shortens its own.
    "slow": {
        "line": "if mkdir late; then scontrol update job=$SLURM_JOB_ID EndTime=now+2; sleep 600; fi"
        "; squeue --noheader --job=$SLURM_JOB_ID --format=%l",
        "compute_resources": {"runtime": "2m"},
        "resource_scales": {"runtime": 1},
        "max_attempts": 2,
    },
}


class OnEveryBackEnd:
    """`finished` is a workflow that has run at least the tasks of ON_EVERY_BACK_END."""

    def test_an_array_runs_once_and_before_the_task_that_needs_it(self, finished):
        assert (finished.statuses("square"), finished.statuses("gather")) == ("DDD", "D")
        assert (finished.folder / "all").read_text() == "1\n4\n9\n"
        assert len({node.id for node in finished.nodes("square")}) == 3

    def test_a_tasks_output_is_in_its_nodes_log(self, finished):
        [node] = finished.nodes("gather")
        chunks = finished.client.stream_logs(finished.app, node.id)
        assert b"1\n4\n9\n" in b"".join(chunk.data for chunk in chunks)

    def test_a_failed_task_reports_its_exit_code(self, finished):
        [attempt] = finished.attempts("broken")
        assert (attempt.status, finished.result()) == ("E", "E")
        assert "exited with code 3" in attempt.error
        assert "no such input" in attempt.error

    def test_no_node_or_job_is_left(self, finished):
        assert finished.live_nodes() == []
        until(lambda: not finished.client.list_jobs())


class TestOnTheLocalDriver(OnEveryBackEnd):
    @pytest.fixture(scope="class")
    @staticmethod
    def finished(jobmon):
        env = {"JOBMON__DB__SQLALCHEMY_DATABASE_URI": "mysql://secret"}
        with jobmon.workflow(ON_LOCAL, env=env) as workflow:
            workflow.result()
            yield workflow

    def test_a_task_out_of_memory_is_retried_with_more(self, finished):
        assert "memory" in cgroups.enforceable(), "This needs the right to make cgroups."
        assert finished.statuses("hungry") == "ZD"
        assert "ran out of memory, with a limit of 1024 MiB" in finished.attempts("hungry")[0].error
        assert [node.memory_bytes for node in finished.nodes("hungry")] == [2**30, 2 * 2**30]

    def test_resources_are_lowered_to_fit_the_queue_with_a_warning(self, finished):
        [node] = finished.nodes("greedy")
        assert (node.cpu, node.memory_bytes) == (1, 2**30)
        assert "walltime: lowered" in finished.output()
        assert "cpu: lowered from 2 to 1" in finished.output()

    def test_a_task_out_of_time_is_retried_with_more_on_the_fallback_queue(self, finished):
        assert finished.statuses("moved") == "ZD"
        assert "walltime of 2 s" in finished.attempts("moved")[0].error
        assert [node.queue for node in finished.nodes("moved")] == ["local/brief", "local/small"]

    def test_a_task_whose_worker_is_killed_is_retried(self, finished):
        assert finished.statuses("killed") == "UD"
        assert "SIGKILL" in finished.attempts("killed")[0].error

    def test_a_node_that_fails_before_jobmons_worker_starts_says_why(self, finished):
        [attempt] = finished.attempts("homeless")
        assert attempt.status == "U"
        assert "/no/such/folder" in attempt.error

    def test_output_goes_to_the_folders_named_and_the_databases_address_nowhere(self, finished):
        [node] = finished.nodes("filed")
        assert (finished.folder / f"out/new/filed.o{node.id}").read_text() == "it's $a\n"
        assert (finished.folder / f"err/filed.e{node.id}").read_text() == ".\n"


class TestOnSlurm(OnEveryBackEnd):
    @pytest.fixture(scope="class")
    @staticmethod
    def finished(jobmon):
        with jobmon.workflow(ON_SLURM, queue="hpc:main") as workflow:
            workflow.result()
            yield workflow

    def test_slurm_grants_a_tasks_resources(self, finished):
        assert [each.stdout_log for each in finished.attempts("sized")] == ["2 3072 node1\n"]

    def test_a_task_that_slurm_ends_at_its_walltime_is_retried_with_more(self, finished):
        assert finished.statuses("slow") == "ZD"
        first, second = finished.attempts("slow")
        assert "walltime" in first.error
        assert second.stdout_log == "4:00\n"

    def test_slurm_holds_no_job_afterwards(self, finished, slurm):
        until(lambda: not slurm.jobs())


def test_on_a_pool_tasks_take_turns_on_its_host_and_say_why_they_fail(jobmon, pool_host):
    tasks = ON_EVERY_BACK_END | {
        "slow": {"line": "sleep 600", "compute_resources": {"runtime": 5}},
    }
    with jobmon.workflow(tasks, queue="lab:default") as workflow:
        assert workflow.result() == "E"
        statuses = {name: workflow.statuses(name) for name in tasks}
        assert statuses == {"square": "DDD", "gather": "D", "broken": "E", "slow": "Z"}
        assert (workflow.folder / "all").read_text() == "1\n4\n9\n"
        assert "no such input" in workflow.attempts("broken")[0].error
        assert "walltime" in workflow.attempts("slow")[0].error
        assert {node.host for node in workflow.nodes("")} == {pool_host.name}
        assert workflow.live_nodes() == []
