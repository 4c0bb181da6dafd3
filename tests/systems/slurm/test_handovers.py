"""Walltimes and a hung worker, with real traffic to servers in Slurm's jobs."""

from tests import handovers


def test_two_servers_with_a_walltime_of_one_minute_lose_no_request(user):
    handovers.two_servers(user.client, user.app, walltime="1m", drain="5s", replace_ahead="40s")


def test_a_successor_is_queued_by_an_end_that_only_slurm_knows(user):
    def bring_their_end_forward(nodes):
        for node in nodes:
            user.scheduler.run("scontrol", "update", f"JobId={node.job_id}", "EndTime=now+45")

    handovers.two_servers(user.client, user.app, bring_their_end_forward, drain=2, replace_ahead=40)


def test_a_hung_worker_leaves_within_two_checks(user):
    handovers.hung_worker(user.client, user.app)
