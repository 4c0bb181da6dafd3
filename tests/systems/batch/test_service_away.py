"""The service goes away while jobs end and start, and comes back inside a job on another host."""

import os
import shlex
import shutil
import stat
import sys

from tests.systems.batch.user import LISTEN, SAYS_GOODBYE, User, config_for, until
from watchbill_server.testing import Service

_HOST = "node2"


def serve_in_a_job(service, scheduler, config, tmp_path):
    """Returns once it serves. Its squeue lists no ended job, as after MinJobAge."""
    if scheduler.driver == "slurm":
        squeue = tmp_path / "squeue"
        live_only = '"${@/--states=all/--states=PENDING,RUNNING,COMPLETING}"'
        squeue.write_text(f"#!/bin/bash\nexec {shutil.which('squeue')} {live_only}\n")
        squeue.chmod(0o700)
        place = [f"--nodelist={_HOST}"]
    elif scheduler.driver == "gridengine":
        scheduler.administer("qconf", "-as", _HOST)
        place = ["-l", f"hostname={_HOST}"]
    else:
        place = scheduler.on_host(_HOST)
    (tmp_path / "moved.toml").write_text(config)
    log = tmp_path / "moved.log"
    command = [
        *("env", f"PATH={tmp_path}:{os.environ['PATH']}", f"HOME={os.environ['HOME']}"),
        f"WATCHBILL_STATE_DIR={service.state_dir}",
        *(sys.executable, "-m", "watchbill", "serve", "--listen=0.0.0.0:7400"),
        f"--config={tmp_path / 'moved.toml'}",
    ]
    job_id = scheduler.submit("service", *place, script=f"exec {shlex.join(command)} >{log} 2>&1")

    def serves():
        assert job_id in scheduler.jobs(), log.read_text()
        return log.exists() and "Serving on" in log.read_text()

    until(serves)
    return log


def test_jobs_end_and_start_while_the_service_is_away_and_it_returns_in_a_job(scheduler, tmp_path):
    go, runs, folder = tmp_path / "go", tmp_path / "runs", tmp_path / "shared" / "watchbill-jobs"
    release = ["scontrol", "release"] if scheduler.driver == "slurm" else ["qrls"]

    def config(later=""):
        queue = f'[clusters.hpc.queues.later]\npartition = "main"\n{scheduler.queue_settings}\n'
        return config_for(scheduler, queue + later, cluster=f'folder = "{folder.parent}"')

    def ends(how):
        return ["sh", "-c", f"until [ -e {go} ]; do sleep 0.2; done; echo last words; {how}"]

    timers = "give_up_ended = 1\ngive_up_unclaimed = 5\n"
    first = timers + config(f"submit_args = '{scheduler.hold_flag}'")
    with Service(tmp_path / "first", config=first, args=LISTEN) as service:
        with service.client() as client:
            user = User(service, client, scheduler, "demo")
            counts = ["sh", "-c", f"echo $WATCHBILL_NODE_ID >>{runs}"]
            (stays,), (fails,), (cancelled,), (queued, dropped) = (
                user.ask(),
                user.ask(1, ends("exit 3")),
                user.ask(1, SAYS_GOODBYE),
                user.ask(2, counts, queue="later"),
            )
            late = client.create_node_set("demo", 2, command=counts, queue="later", per_host=1)
            ranks = user.start_set(
                2, ends('[ "$WATCHBILL_RANK" = 0 ] || exit 4; exec sleep 600'), per_host=1
            ).nodes
            stays, _, cancelled = (user.until(n, state="ready") for n in (stays, fails, cancelled))
            waiting = [queued, *late.nodes]
            held = {until(lambda one=one: user.now(one).job_id) for one in waiting}
            dropped_job = until(lambda: user.now(dropped).job_id)
        service.stop()

        go.touch()
        scheduler.cancel(cancelled.job_id, dropped_job)
        for job_id in held:
            scheduler.run(*release, job_id)
        until(lambda: scheduler.jobs().keys() == {stays.job_id})
        assert not runs.exists()
        ours = [*folder.glob("report.*"), *folder.glob("service.*")]
        assert {stat.S_IMODE(path.stat().st_mode) for path in ours} == {0o600}
        files = [path for path in folder.rglob("*") if path.is_file()]
        assert not any(service.token.encode() in path.read_bytes() for path in files)

        log = serve_in_a_job(service, scheduler, config(), tmp_path)
        assert service.address == f"{_HOST}:7400"
        with service.client() as client:
            user = User(service, client, scheduler, "demo")
            user.folder = folder
            ended = [user.until_ended(node) for node in (fails, cancelled, *ranks)]
            assert [(node.state, node.reason) for node in ended] == [
                ("failed", reason) for reason in ("exited", "cancelled", "set_failed", "exited")
            ]
            assert [ended[number].exit_code for number in (0, 1, 3)] == [3, 0, 4]
            assert user.log(fails) == user.log(ranks[1]) == "last words\n"
            assert user.log(cancelled).endswith("goodbye\n")
            assert user.until_ended(dropped).reason == "cancelled"

            assert {user.until(node, state="finished").incarnation for node in waiting} == {1}
            assert sorted(runs.read_text().split()) == sorted(node.id for node in waiting)

            # Only a runner that has found the service can be told to start its command again.
            assert user.until(stays, state="ready").pid == stays.pid
            client.reconstruct_worker("demo", stays.id)
            assert user.until(stays, state="ready", incarnation=2).job_id == stays.job_id
            client.delete_app("demo")
            user.until_nothing_is_left()
        assert "Traceback" not in log.read_text()
