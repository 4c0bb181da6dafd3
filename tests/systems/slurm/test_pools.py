"""Pools whose hosts are Slurm's jobs."""

from tests.support import run_cli
from tests.systems.batch.test_start import account
from tests.systems.batch.user import LISTEN, User, config_for, until
from watchbill_server.testing import Service

_POOL = """
[clusters.packed]
driver = "pool"
grow = { queue = "hpc/main", cpu = 8, walltime = "30m", max_hosts = 4, idle = "1s" }
"""
_SAVES = ["sh", "-c", "trap 'echo warned; exit 3' USR1; while :; do sleep 0.5; done"]


def test_hosts_are_cancelled_given_back_and_end_their_nodes(scheduler):
    with Service(config=config_for(scheduler, _POOL), args=LISTEN) as service:
        user = User(service, service.client(), scheduler, "app")
        [warned] = user.ask(1, _SAVES, queue="packed", cpu=8, warn="USR1@5m")
        *others, waiting = user.ask(3, queue="packed", cpu=8)
        until(lambda: "waits in the scheduler" in user.now(waiting).message)
        until(lambda: len(user.nodes("ready")) == 3 and len(user.jobs()) == 4)
        service.kill()
        service.start()
        user.client.release_worker("app", waiting.id)
        until(lambda: len(user.jobs()) == 3)

        def job_of(node):
            return user.client.get_node(user.now(node).host).job_id

        scheduler.cancel(job_of(others[0]))
        assert user.until_ended(others[0]).reason == "cancelled"
        scheduler.run("scontrol", "update", f"JobId={job_of(warned)}", "EndTime=now+240")
        ended = user.until_ended(warned)
        assert (ended.reason, ended.log_tail) == ("walltime", "warned\n")
        user.client.release_worker("app", others[1].id)
        until(lambda: not (user.jobs() or user.client.list_jobs()))
        assert len(user.client.list_nodes("hosts.packed", include_ended=True)) == 4


def test_a_sweep_is_packed_with_no_config(scheduler, tmp_path):
    with account(tmp_path, scheduler.env) as home:
        run_cli(home, "start")
        size = "-n12", "--memory=100MiB", "--walltime=5m"
        run_cli(home, "request", "sweep", *size, "--pack", "--no-wait", "--", "sleep", "1")
        assert run_cli(home, "wait", "--app=sweep").stdout == "12 nodes: 12 succeeded.\n"
        with home.client() as client:
            hosts = client.list_nodes("hosts.packed", include_ended=True)
        assert [(host.queue, host.cpu) for host in hosts] == [("slurm/main", 8), ("slurm/main", 4)]
        assert "No node is left running" in run_cli(home, "stop").stdout
