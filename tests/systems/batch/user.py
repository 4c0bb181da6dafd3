"""A researcher's view: the service through its client, and the scheduler through its commands."""

import json
import time

from tests.support import SLEEP, eventually
from tests.systems.batch.machines import LOGIN_IP
from tests.systems.batch.scheduler import PATIENCE

LISTEN = [f"--listen={LOGIN_IP}:0"]
POLL_INTERVAL = 0.5
# Slurm may signal a child before its shell, so the shell must not end when the child does.
SAYS_GOODBYE = [
    *("sh", "-c"),
    "trap 'sleep 1; echo goodbye; exit 0' TERM; echo up; while :; do sleep 0.5; done",
]


def until(condition):
    """Unhurried, since many conditions run a command."""
    return eventually(lambda: condition() or time.sleep(0.15), PATIENCE)


def number_of(job_id):
    return int(job_id.partition(".")[0])


def config_for(scheduler, queues="", *, cluster="", main="", command_timeout=25):
    env = ", ".join(f"{name} = {json.dumps(value)}" for name, value in scheduler.env.items())
    return f"""
        default_queue = "hpc/main"
        [clusters.hpc]
        driver = "{scheduler.driver}"
        poll_interval = {POLL_INTERVAL}
        settle_time = 10
        command_timeout = {command_timeout}
        env = {{ {env} }}
        {cluster}
        [clusters.hpc.queues.main]
        {scheduler.queue_settings}
        {main}
        {queues}
    """


class User:
    def __init__(self, service, client, scheduler, app):
        self.service, self.client, self.scheduler, self.app = service, client, scheduler, app
        self.prefix = f"wb-{client.get_cluster('hpc').id}-"
        self.folder = service.state_dir / "clusters" / "hpc"

    def request(self, command=SLEEP, **options):
        return self.client.request_worker(self.app, command=command, timeout=PATIENCE, **options)

    def ask(self, count=1, command=SLEEP, **options):
        """Returns the nodes at once."""
        return self.client.request_workers(self.app, count, command=command, **options).nodes

    def start_set(self, size, command=SLEEP, **options):
        made = self.client.create_node_set(self.app, size, command=command, **options)
        return self.client.wait_node_set(self.app, made.id, timeout=PATIENCE)

    def now(self, node):
        return self.client.get_node(self.app, node.id)

    def nodes(self, state=None):
        nodes = self.client.list_nodes(self.app, include_ended=True)
        return [node for node in nodes if state in (None, node.state)]

    def until(self, node, **fields):
        def matching():
            seen = self.now(node)
            is_match = all(getattr(seen, name) == value for name, value in fields.items())
            assert is_match or seen.state not in ("finished", "failed"), seen
            return is_match and seen

        return until(matching)

    def until_queued(self, node):
        """Until a status query has shown its job waiting."""
        return until(
            lambda: (n := self.until(node, reason="waiting_for_scheduler")).scheduler_reason and n
        )

    def until_ended(self, node):
        return until(lambda: (seen := self.now(node)).state in ("finished", "failed") and seen)

    def log(self, node):
        return b"".join(chunk.data for chunk in self.client.stream_logs(self.app, node.id)).decode()

    def output_of(self, command, **options):
        (node,) = self.ask(1, command, **options)
        self.until(node, state="finished")
        return self.log(node)

    def jobs(self):
        """The ids of the service's jobs, by the scheduler's own list."""
        return {id for id, name in self.scheduler.jobs().items() if self.prefix in name}

    def until_nothing_is_left(self):
        until(lambda: not self.client.list_jobs())
        until(lambda: all(path.name.startswith("logs.") for path in self.folder.iterdir()))
