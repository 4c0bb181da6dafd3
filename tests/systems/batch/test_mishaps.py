"""The scheduler, its commands, the service or someone else misbehaves."""

import os
import time

import pytest

from tests.support import is_running
from tests.systems.batch.user import LISTEN, POLL_INTERVAL, SAYS_GOODBYE, User, config_for, until


def counting_runs(folder):
    return ["sh", "-c", f"echo ran >>{folder}/runs; exec sleep 600"]


def until_polled(wrappers, scheduler, times=2):
    before = len(wrappers.calls(scheduler.list_command))
    until(lambda: len(wrappers.calls(scheduler.list_command)) >= before + times)


def same_process(node):
    return node.id, node.state, node.pid, node.job_id, node.address, node.incarnation


def test_a_replica_is_killed_with_jobs_queued_and_running(user):
    user.ask(5, cpu=8)
    until(lambda: len(user.nodes("ready")) == 3 and len(user.jobs()) == 5)
    (gone, *kept), jobs = user.nodes("ready"), user.jobs()
    user.service.kill()
    try:
        user.scheduler.cancel(gone.job_id)
        until(lambda: gone.job_id not in user.jobs())
    finally:
        user.service.start()
    assert user.until_ended(gone).reason == "cancelled"
    until(lambda: len(user.nodes("ready")) == 3 and user.client.get_queue("main").used_nodes == 4)
    assert [same_process(user.now(node)) for node in kept] == [same_process(node) for node in kept]
    assert user.jobs() == jobs - {gone.job_id}


def test_jobs_are_cancelled_behind_our_back(user):
    running = user.request(SAYS_GOODBYE, gpus=2)
    queued = user.until_queued(*user.ask(gpus=2))
    until(lambda: "up" in user.log(running))
    user.scheduler.cancel(queued.job_id)
    user.scheduler.cancel(running.job_id)
    ended = [user.until_ended(node) for node in (running, queued)]
    assert [(node.state, node.reason) for node in ended] == [("failed", "cancelled")] * 2
    assert "goodbye" in ended[0].log_tail


def test_a_command_that_leaves_at_once_on_term_has_not_finished(user):
    nodes = user.ask(6, ["sh", "-c", "trap 'exit 0' TERM; sleep 600 & wait"])
    user.scheduler.cancel(*(user.until(node, state="ready").job_id for node in nodes))
    assert [user.until_ended(node).reason for node in nodes] == ["cancelled"] * 6


def test_the_controller_goes_down_and_comes_back(user, tmp_path):
    running = user.request(gpus=2)
    # After a restart, OpenPBS may forget what a running job holds, and Torque's pbs_sched may
    # delete a queued job as one that "would never run". Neither looks at a job before its time.
    later = ["-a 206701010000"] if user.scheduler.driver in ("pbs", "torque") else []
    (queued,) = user.ask(gpus=2, directives=later)
    user.until_queued(queued)
    user.scheduler.stop_controller()
    try:
        (late,) = user.ask(1, counting_runs(tmp_path))
        user.until(queued, reason="scheduler_unreachable")
    finally:
        user.scheduler.start_controller()
    user.until(late, state="ready")
    assert same_process(user.now(running)) == same_process(running)
    assert user.now(queued).state == "submitted" and len(user.jobs()) == 3
    assert until(lambda: (tmp_path / "runs").exists()) and len(user.nodes()) == 3
    assert (tmp_path / "runs").read_text() == "ran\n"


@pytest.mark.parametrize("fault", ["exit 0", '$real "$@" | head -c -20; exit 0', "exit 1"])
def test_a_list_that_is_not_whole_ends_nothing(user, wrappers, fault):
    running = user.request(gpus=2)
    queued = user.until_queued(*user.ask(gpus=2))
    wrappers.inject(user.scheduler.list_command, fault)
    user.until(queued, reason="scheduler_unreachable")
    assert user.client.get_queue("main").used_nodes == 2
    wrappers.heal()
    assert user.until_queued(queued).job_id == queued.job_id
    assert same_process(user.now(running)) == same_process(running)


def test_a_state_that_we_do_not_know_is_shown_and_ends_nothing(user, wrappers):
    node = user.request()
    rewrite = "sed 's/|RUNNING|/|Zq|/; s/<state>r</<state>Zq</; s/ R / Zq /'"
    wrappers.inject(user.scheduler.list_command, f'$real "$@" | {rewrite}; exit')
    assert user.until(node, scheduler_reason="Zq").state == "ready"
    assert user.jobs() == {node.job_id}


def test_a_command_that_hangs_is_ended(scheduler, wrappers, own_service):
    config = config_for(scheduler, command_timeout=5)
    env = {"PATH": f"{wrappers.folder}:{os.environ['PATH']}"}
    service = own_service(config=config, args=LISTEN, env=env)
    with service.client() as client:
        user = User(service, client, scheduler, "app")
        user.request(gpus=2)
        queued = user.until_queued(*user.ask(gpus=2))
        pids = wrappers.folder / "hung"
        ours = f'[ $PPID != {service.pid} ] || {{ sleep 600 & echo $! >>"{pids}"; wait; }}'
        wrappers.inject(scheduler.list_command, ours)
        assert "within 5 s" in user.until(queued, reason="scheduler_unreachable").message
        until(lambda: not is_running(int(pids.read_text().split()[0])))


@pytest.mark.parametrize(
    "then",
    [
        "exit 1",
        "echo 'error: the site could not log this job' >&2; exit 1",
        "kill -KILL {service}; exit",
    ],
)
def test_a_job_whose_submit_got_no_answer_runs_once(user, wrappers, tmp_path, then):
    submit, kills = user.scheduler.submit_command, "kill" in then
    wrappers.inject(submit, f'$real "$@" >/dev/null; {then.format(service=user.service.pid)}')
    try:
        options = {"request_id": "once", "command": counting_runs(tmp_path), "gpus": 2}
        # The job is found while it still waits, so by its tag and not by its runner.
        other = user.scheduler.occupy("node1")
        until(user.scheduler.running)
        (node,) = user.ask(**options)
        until(lambda: not kills or not is_running(user.service.pid))
    finally:
        if kills:
            user.service.kill()
            user.service.start()
    job_id = user.until_queued(node).job_id
    user.scheduler.cancel(other)
    user.until(node, state="ready")
    assert user.jobs() == {job_id} and len(wrappers.calls(submit)) == 1
    assert (
        until(lambda: (tmp_path / "runs").exists() and (tmp_path / "runs").read_text()) == "ran\n"
    )


def test_a_job_that_is_submitted_twice_runs_once(user, wrappers, tmp_path):
    twice = '$real "$@" >/dev/null'
    wrappers.inject(user.scheduler.submit_command, twice)
    node = user.request(counting_runs(tmp_path))
    until(lambda: user.jobs() == {node.job_id} and (tmp_path / "runs").exists())
    assert (tmp_path / "runs").read_text() == "ran\n" and user.now(node).state == "ready"


def test_one_job_in_ten_cannot_be_cancelled(user, wrappers):
    other = user.scheduler.occupy("node1")
    until(user.scheduler.running)
    stuck, *rest = [user.until_queued(n) for n in user.ask(10, gpus=1)]
    refusal = f'[[ " $* " != *" {stuck.job_id} "* ]] || {{ echo not today >&2; exit 1; }}'
    wrappers.inject(user.scheduler.cancel_command, refusal)
    user.client.release_worker(user.app, request_id=stuck.request_id, no_wait=True)
    assert {user.until_ended(node).state for node in rest} == {"finished"}
    assert "not today" in user.until(stuck, reason="cancel_failed").message
    wrappers.heal()
    user.until(stuck, state="finished")
    assert user.scheduler.jobs().keys() == {other}


def test_bystanders_with_names_like_ours_are_never_touched(user, wrappers):
    node = user.request()
    name = user.scheduler.jobs()[node.job_id]
    hold = user.scheduler.hold_flag
    bystanders = {
        user.scheduler.submit(similar, *options)
        for similar in (name, f"{name[:-4]}2222", f"{name}-copy")
        for options in ([], [hold])
    }
    until_polled(wrappers, user.scheduler, times=4)
    assert [job.job_id for job in user.client.list_jobs()] == [node.job_id]
    user.client.release_worker(user.app, node.id)
    user.until_nothing_is_left()
    until_polled(wrappers, user.scheduler, times=1)
    assert user.scheduler.jobs().keys() == bystanders
    assert not wrappers.calls(user.scheduler.cancel_command)


def test_a_job_that_someone_renames_is_still_ours(user, wrappers):
    running = user.request(gpus=2)
    queued = user.until_queued(*user.ask(gpus=2))
    for node in (running, queued):
        user.scheduler.rename(node.job_id, "mine")
    until_polled(wrappers, user.scheduler, times=4)
    assert [user.now(node).state for node in (running, queued)] == ["ready", "submitted"]
    user.client.release_worker(user.app, queued.id)
    assert user.scheduler.jobs().keys() == {running.job_id}


def test_one_status_query_an_interval_and_fewer_while_they_fail(user, wrappers):
    def intervals_until(condition):
        began, before = time.monotonic(), len(wrappers.calls(scheduler.list_command))
        until(lambda: condition(len(wrappers.calls(scheduler.list_command)) - before))
        return (time.monotonic() - began) / POLL_INTERVAL

    scheduler = user.scheduler
    scheduler.occupy("node1")
    until(scheduler.running)
    user.ask(60, gpus=1)
    until(lambda: len(user.jobs()) == 60)
    # A slow machine only makes these longer. Some are also asked, less often, why jobs wait.
    assert intervals_until(lambda count: count >= 12) > 7
    wrappers.inject(scheduler.list_command, "exit 1")
    assert intervals_until(lambda count: count >= 3) > 5


def test_the_scheduler_never_holds_more_than_the_limit(user):
    most = 0

    def all_have_run():
        nonlocal most
        most = max(most, len(user.jobs()))
        return len(user.nodes("finished")) == 12

    user.ask(12, ["sleep", "1"], queue="five")
    until(all_have_run)
    assert 0 < most <= 5


def test_workers_reach_their_walltime(user):
    nodes = user.ask(3, SAYS_GOODBYE, walltime=user.scheduler.short_walltime)
    until(lambda: all("up" in user.log(node) for node in nodes))
    for node in nodes:
        user.scheduler.hasten_walltime(user.now(node).job_id)
    ended = [user.until_ended(node) for node in nodes]
    assert [(node.state, node.reason) for node in ended] == [("failed", "walltime")] * 3
    assert all("goodbye" in node.log_tail for node in ended)
