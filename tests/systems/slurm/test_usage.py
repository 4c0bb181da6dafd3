"""What a node on Slurm uses, and when a queued one is expected to start."""

import sys
from datetime import timedelta

from tests.systems.batch.user import until
from watchbill.cli.output.nodes import detail

HOLDS = [sys.executable, "-Sc", "import time; x = b'x' * 50 * 2**20; time.sleep(600)"]


def test_a_node_shows_its_use_and_the_next_its_expected_start(user):
    running = user.request(HOLDS, gpus=2, walltime="30m")
    (queued,) = user.ask(gpus=2, walltime="5m")
    start = until(lambda: user.now(queued).estimated_start_at)
    assert abs(start - running.started_at - timedelta(minutes=30)) < timedelta(minutes=2)
    assert "Expected to start at" in detail(user.now(queued))

    until(lambda: (user.client.get_node(running.id, usage=True).used_memory_bytes or 0) > 50e6)
    user.scheduler.cancel(running.job_id)
    assert 50e6 < user.until_ended(running).peak_memory_bytes < 100e6
    assert user.until(queued, state="ready").estimated_start_at is None
