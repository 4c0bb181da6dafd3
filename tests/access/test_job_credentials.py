"""A job's credential opens that job alone. That it opens no other RPC is in test_every_rpc."""

from tests.access.world import APP, ENV_VALUE
from tests.support import is_running


def attach(wire, credential, **hello):
    """All that the service says to such a runner."""
    stream = wire.open("RunnerService.Attach", credential)
    stream.send(hello={"runner_id": "second", **hello})
    said = [stream.read()]
    assert stream.ending() == "OK"
    assert ENV_VALUE not in str(said)
    return [answer.WhichOneof("content") for answer in said]


def test_it_gives_no_command_for_a_rank_that_is_claimed(world, wire):
    node = world.node
    assert attach(wire, world.tokens["job"], job_id=node.job_id) == ["dismissal"]
    now = world.client.get_node(node.id)
    assert (now.state, now.pid) == ("ready", node.pid)
    assert is_running(node.pid)


def test_it_gives_no_command_for_another_job_or_rank(world, wire):
    other = world.pretend_node()
    for rank in (0, 1, -1):
        assert attach(wire, world.tokens["job"], job_id=other.job_id, rank=rank) == ["dismissal"]
    assert world.client.get_node(other.id).state == "ready"


def test_it_is_not_valid_with_another_jobs_tag(world, wire):
    ours, other = (world.job_of(node).id for node in (world.node, world.pretend_node()))
    changed = world.tokens["job"].replace(ours, other)
    assert other in changed
    hello = {"runner_id": "second", "job_id": "second"}
    assert wire.outcome("RunnerService.Attach", changed, hello=hello) == "TOKEN_INVALID"


def test_it_gives_no_command_once_its_job_has_ended(world, wire):
    node = world.pretend_node()
    credential = world.job_credential(node)
    world.client.release_worker(APP, node.id)
    assert attach(wire, credential, job_id=node.job_id) == ["dismissal"]
