"""What the service makes of the reports that runners left in the shared folder."""

import dataclasses

import pytest

from tests.controllers.cluster.world import World
from watchbill.runner.v1.runner_pb2 import PHASE_ENDED, PHASE_READY, FinalReport, Hello, Report
from watchbill_server.drivers import Handle
from watchbill_server.drivers.shared_folder import SharedFolder
from watchbill_server.drivers.slurm import job_log
from watchbill_server.model import node_sets, node_state
from watchbill_server.runners import reports


class WorldWithFolder(World):
    def __init__(self):
        super().__init__()
        self.left = {}

    def begin_poll(self):
        return dataclasses.replace(super().begin_poll(), final_reports=dict(self.left))

    def submit_next(self):
        while not self.observed.submitting:
            self.poll()
            self.reconcile()
        self.submit(*self.observed.submitting)
        self.reconcile()
        return self.scheduler[self.queued()[0]].handle

    def claim(self, handle, rank):
        assert self.commit(reports.claim(self.state, handle.tag, hello(handle, rank), self.now))

    def leave(self, handle, rank, unanswered="", at=0, **report):
        said = hello(handle, rank, report=Report(**report))
        final = FinalReport(hello=said, unanswered=unanswered, reported_at=at)
        self.left.setdefault(handle.tag, []).append(final)

    def leave_ended(self, handle, rank, reason, exit_code, at=0):
        fields = {"incarnation": 1, "was_ready": True, "log": b"bye", "log_end": 3}
        self.leave(
            handle, rank, at=at, phase=PHASE_ENDED, reason=reason, exit_code=exit_code, **fields
        )


def hello(handle, rank, **fields):
    return Hello(runner_id=f"r{rank}", rank=rank, job_id=handle.job_id, host="h", **fields)


def running_set(world, size):
    world.request(size, together=True)
    handle = world.submit_next()
    for rank in range(size):
        world.claim(handle, rank)
    return handle


@pytest.mark.parametrize(
    ("size", "claimed", "gives_up"),
    [(1, [], 0), (1, [0], 0), (3, [], 1), (3, [0, 2], 1), (2, [0, 1], 0)],
)
def test_a_job_that_gave_up_on_an_absent_service_is_replaced_for_free(size, claimed, gives_up):
    world = WorldWithFolder()
    world.request(size, together=size > 1)
    for _ in range(5):
        handle = world.submit_next()
        for rank in claimed:
            world.claim(handle, rank)
        world.leave(handle, gives_up, unanswered="no route")
        world.end_job(handle.job_id)
        world.take_over()
    world.settle()
    seen = {(one.node.state, one.node.incarnation, one.lost_submits) for one in world.nodes()}
    assert seen == {(node_state.READY, 1, 0)}
    assert list(world.runs.values()) == [1] * size


def test_a_set_whose_first_rank_may_have_run_is_not_replaced():
    world = WorldWithFolder()
    handle = running_set(world, 2)
    world.leave(handle, 1, unanswered="no route")
    world.end_job(handle.job_id)
    world.settle()
    assert [one.node.state for one in world.nodes()] == [node_state.FAILED] * 2
    assert not world.runs


@pytest.mark.parametrize("size", [1, 2])
def test_a_host_that_never_reaches_a_service_that_is_up_fails_the_third_time(size):
    world = WorldWithFolder()
    world.request(size, together=size > 1)
    for _ in range(3):
        handle = world.submit_next()
        world.leave(handle, 0, unanswered="login:7400 gave UNAVAILABLE")
        world.end_job(handle.job_id)
    world.settle()
    node = world.nodes()[0].node
    assert (node.state, node.reason) == (node_state.FAILED, "lost")
    assert "on h could not reach the service (login:7400 gave UNAVAILABLE)" in node.message
    assert not world.live_nodes() and not world.scheduler


def test_a_set_is_blamed_on_the_rank_that_failed_first():
    world = WorldWithFolder()
    handle = running_set(world, 3)
    world.leave_ended(handle, 0, "terminated", 143, at=3)
    world.leave_ended(handle, 1, "exited", 1, at=2)
    world.leave_ended(handle, 2, "signaled", 139, at=1)
    world.end_job(handle.job_id)
    world.settle()
    seen = [(one.node.reason, one.node.exit_code, one.node.log_tail) for one in world.nodes()]
    assert seen == [("set_failed", 143, "bye"), ("exited", 1, "bye"), ("signaled", 139, "bye")]
    assert node_sets.root_cause_rank(world.nodes()).node.rank == 2


def test_a_rank_that_has_finished_is_known_while_its_job_runs_on():
    world = WorldWithFolder()
    handle = running_set(world, 2)
    world.poll()
    world.reconcile()
    world.leave_ended(handle, 1, "exited", 0)
    world.poll()
    world.reconcile()
    assert [one.node.state for one in world.nodes()] == [node_state.STARTING, node_state.FINISHED]


def test_a_runner_that_was_killed_while_stopping_its_command_has_left_the_output():
    world = WorldWithFolder()
    world.request()
    world.claim(handle := world.submit_next(), 0)
    world.leave(handle, 0, incarnation=1, phase=PHASE_READY, log=b"so far", log_end=6)
    world.leave_ended(handle, 7, "exited", 0)  # Not the runner that claimed it.
    world.end_job(handle.job_id)
    world.settle()
    [record] = world.nodes()
    assert (record.node.reason, record.node.log_tail) == ("job_ended", "so far")


def test_only_each_runners_latest_whole_report_is_read(tmp_path):
    for name, phase in ("wb-a.r.2", 2), ("wb-a.r.3", 3), ("wb-b.r.3.new", 3), ("other.r.3", 3):
        final = FinalReport(hello=Hello(report=Report(phase=phase)))
        (tmp_path / f"report.{name}").write_bytes(final.SerializeToString())
    (tmp_path / "report.wb-c.r.3").write_bytes(b"\xff")
    [(tag, [final])] = SharedFolder(tmp_path, "wb-").final_reports().items()
    assert (tag, final.hello.report.phase) == ("wb-a", 3)


@pytest.mark.parametrize(
    ("job", "cause", "reason"),
    [
        ("JOB 7", "", "cancelled"),
        ("JOB 7", " DUE TO TIME LIMIT", "walltime"),
        ("JOB 7", " DUE TO PREEMPTION", "preempted"),
        ("JOB 7", " DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS", "host_failed"),
        ("STEP 7.0", "", ""),
        ("JOB 77", "", ""),
    ],
)
def test_a_job_that_slurm_has_forgotten_is_explained_by_its_output(job, cause, reason):
    log = f"slurmstepd: error: *** {job} ON node1 CANCELLED AT 2026-01-02T03:04:05{cause} ***\n"
    assert job_log.ending(Handle("wb-a", "7"), log).reason == reason
