"""A pool whose hosts are Slurm's jobs."""

from tests.systems.faults.pool import runners_in
from tests.systems.faults.slurm import Slurm

HOSTS_APP, MOST_HOSTS = "hosts.here", 3
HOST_PREFIX = "host-"


class GrowingPool(Slurm):
    cluster = "hpc"

    def config(self, limit, warm):
        # Slurm's queue allows more, so that it is the pool that holds to its number of hosts.
        return f"""
            default_queue = "here/main"
            {super().config(2 * MOST_HOSTS, 0)}
            [clusters.here]
            driver = "pool"
            grow = {{ queue = "hpc/main", cpu = 3, max_hosts = {MOST_HOSTS}, idle = "2s" }}
            [clusters.here.queues.main]
            total_nodes = {limit}
            warm = {warm}
        """

    def jobs(self):
        """The pool's jobs, and its hosts' jobs as `host-ID`, with no pid."""
        hosts = {f"{HOST_PREFIX}{job}": None for job in super().jobs()}
        return {**hosts, **runners_in(self._home, "tmp/*/state/hosts/here/*")}
