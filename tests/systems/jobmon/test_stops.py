"""What becomes of a workflow when something stops."""

import os
import signal

from tests.support import is_running
from tests.systems.frameworks.site import kill_and_see_its_nodes_released

GATED = "echo $PPID >> $n.runs; until [ -e open ]; do sleep 0.2; done"


def worker_pid(workflow, n=0):
    """Of a GATED task, once it runs."""
    runs = workflow.folder / f"{n}.runs"
    return int(workflow.until(lambda: runs.exists() and runs.read_text()))


def test_a_killed_programs_nodes_are_released_after_the_orphan_grace(jobmon, slurm):
    tasks = {
        "held": {"n": [0, 1], "line": GATED},
        "batch": {"line": GATED, "compute_resources": {"queue": "hpc:main"}},
    }
    with jobmon.workflow(tasks, queue="local:serial") as flow:
        flow.until(lambda: sorted(flow.statuses("")) == ["O", "R", "R"])
        kill_and_see_its_nodes_released(flow.process, flow.client, flow.app, slurm)


def test_a_workflow_that_gives_up_releases_its_nodes_before_it_returns(jobmon):
    tasks = {
        "held": {"line": GATED},
        "broken": {"line": "until [ -e fail ]; do sleep 0.2; done; false"},
    }
    with jobmon.workflow(tasks, fail_fast=True) as workflow:
        worker = worker_pid(workflow)
        (workflow.folder / "fail").touch()
        assert workflow.result() == "E"
        assert [node.reason for node in workflow.nodes("held")] == ["released"]
        assert not is_running(worker)


def test_each_task_runs_once_through_an_outage_of_the_service(jobmon):
    tasks = {
        "first": {"n": [1], "line": "until [ -e go ]; do sleep 0.2; done"},
        "throughout": {"line": GATED, "max_attempts": 2},
        "meanwhile": {"n": [2], "after": "first", "line": GATED, "max_attempts": 2},
    }
    with jobmon.workflow(tasks) as workflow:
        workflow.until(lambda: workflow.statuses("") == "RR")
        jobmon.service.kill()
        try:
            (workflow.folder / "go").touch()
            workflow.until(lambda: workflow.statuses("meanwhile") == "O")
        finally:
            jobmon.service.start()
        (workflow.folder / "open").touch()
        assert (workflow.result(), workflow.statuses("")) == ("D", "DDD")
        assert len(workflow.client.list_nodes(workflow.app, include_ended=True)) == 3
        assert "until the service answers" in workflow.output()


def test_a_task_that_misses_its_heartbeat_is_not_retried_while_its_node_lives(jobmon):
    tasks = {"frozen": {"line": GATED, "max_attempts": 2}}
    with jobmon.workflow(tasks) as workflow:
        os.kill(worker := worker_pid(workflow), signal.SIGSTOP)
        [attempt] = workflow.attempts("frozen")

        def is_doubted():
            overdue = "UPDATE task_instance SET report_by_date = '2000-01-01 00:00:00' WHERE id = ?"
            jobmon.sql(overdue, attempt.id)
            return workflow.output().count("has missed its heartbeat") > 1

        workflow.until(is_doubted)
        assert workflow.statuses("frozen") == "T"
        (workflow.folder / "open").touch()
        workflow.client.release_worker(attempt.distributor_id)
        assert not is_running(worker)
        assert (workflow.result(), workflow.statuses("frozen")) == ("D", "UD")


def test_resuming_a_workflow_stops_the_earlier_runs_nodes(jobmon):
    with jobmon.workflow({"held": {"line": GATED}}) as workflow:
        worker = worker_pid(workflow)
        # What `run(resume=True)` does first.
        jobmon.sql(
            "UPDATE workflow_run SET status = 'C' WHERE id = ?",
            workflow.attempts("held")[0].workflow_run_id,
        )
        assert (workflow.result(), workflow.statuses("held")) == ("T", "F")
        assert [node.reason for node in workflow.nodes("held")] == ["released"]
        assert not is_running(worker)
