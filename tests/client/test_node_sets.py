import sys

import pytest

from tests.client.scripted import ScriptedReplica, refuse
from tests.support import HTTP_SERVER, eventually, is_running
from watchbill import (
    Client,
    FailedPreconditionError,
    InvalidArgumentError,
    NodeFailedError,
    NotFoundError,
    TimedOutError,
    UnavailableError,
)
from watchbill.v1 import node_set_pb2 as pb


def test_a_set_from_its_creation_to_its_end(client, app):
    created = client.create_node_set(app, 2, command=HTTP_SERVER)
    seen = {}
    ready = client.wait_node_set(created.id, on_change=lambda node: seen.update({node.rank: node}))
    assert (ready.state, ready.size, len(ready.hosts)) == ("committed", 2, 1)
    assert [seen[rank].state for rank in (0, 1)] == ["ready", "ready"]
    assert [each.id for each in client.list_node_sets(app)] == [created.id]

    command = ["sh", "-c", "echo rank {rank}; echo more >&2; exit {rank}"]
    ran = client.run_command(created.id, command=command)
    assert [(each.rank, each.data, each.exit_code) for each in ran] == [
        (0, b"rank 0\nmore\n", 0),
        (1, b"rank 1\nmore\n", 1),
    ]
    with client.stream_command(
        app, created.id, command=["sh", "-c", "echo $$; exec sleep 600"], ranks=[1]
    ) as pieces:
        first = next(pieces)
        assert first.rank == 1
        assert is_running(int(first.data))
    eventually(lambda: not is_running(int(first.data)))

    client.annotate_node_set(created.id, annotations={"step": 3, "gone": "soon"})
    client.annotate_node_set(created.id, annotations={"gone": ""})
    assert client.get_node_set(app, created.id).annotations == {"step": "3"}

    with pytest.raises(TimedOutError, match=f"{created.id} is not complete after"):
        client.wait_node_set(created.id, until_complete=True, timeout=0.1)
    assert client.free_node_set(app, all=True) == [created.id]
    assert client.wait_node_set(created.id, until_complete=True).state == "complete"
    assert client.list_node_sets(app) == []
    with pytest.raises(FailedPreconditionError, match="is not running"):
        client.run_command(created.id, command=["true"])


async def test_a_set_that_fails_names_its_rank(service, app):
    program = "import sys, time; sys.exit('no luck') if {rank} else time.sleep(600)"
    async with service.async_client() as client:
        created = await client.create_node_set(
            app, 2, command=[sys.executable, "-c", program], ready="tcp"
        )
        with pytest.raises(NodeFailedError, match=f"rank 1 of {created.id}") as raised:
            await client.wait_node_set(created.id, timeout=120)
    assert (raised.value.node.rank, raised.value.node.log_tail) == (1, "no luck\n")


@pytest.mark.parametrize("pieces", [0, 1])
def test_a_command_finds_a_replica_that_serves_and_is_never_repeated(pieces):
    runs = []

    def stopping(request, context):
        refuse(context, "UNAVAILABLE", "REPLICA_STOPPING")

    def run(request, context):
        runs.append(request)
        yield from pieces * [pb.RunCommandResponse(data=b"half")]
        stopping(request, context)

    serving = {"GetNodeSet": lambda *_: pb.GetNodeSetResponse(), "RunCommand": run}
    with (
        ScriptedReplica(GetNodeSet=stopping) as first,
        ScriptedReplica(**serving) as second,
        ScriptedReplica(**serving) as third,
        Client([first.address, second.address, third.address], insecure=True) as client,
        pytest.raises(UnavailableError, match="may have run, in part or whole"),
    ):
        client.run_command("s-1", command=["true"])
    assert len(runs) == 1


def test_a_cluster_is_bound_by_name(client):
    cluster = client.cluster("local")
    [listed] = client.list_clusters()
    assert (cluster.name, cluster.id) == ("local", listed.id)
    assert cluster.connection_parameters == listed.connection_parameters
    assert cluster.queue("default") is cluster.queue(" local/default ")
    assert cluster.queue("default").total_nodes == 200
    assert client.get_queue().name == client.list_queues("local")[0].name == "local/default"
    [host] = cluster.hosts()
    assert host.total_cpu >= 1
    with pytest.raises(NotFoundError, match="did you mean 'local'"):
        client.cluster("locl")
    with pytest.raises(InvalidArgumentError, match="did you mean 'local/default'"):
        cluster.queue("defalt")


def test_a_check_starts_nothing(client, app):
    assert client.check_request(app, command=["true"]).feasibility == "now"
    assert client.check_request(app, command=["true"], cpu=4000).feasibility == "never"
    fitted = client.check_request(app, command=["true"], cpu=4000, coerce=True)
    [change] = fitted.adjustments
    assert (change.field, change.asked, change.granted) == ("cpu", 4000, fitted.template.cpu)
    assert client.list_nodes(app, include_ended=True) == []


def test_a_template_keeps_its_site_settings(client, app):
    settings = {"account": " lab ", "qos": "high", "preferred_hosts": "a, b", "preemptible": False}
    settings |= {"resources": {"seats": 2}, "command": ["true"]}
    applied = client.apply_app(app, workers={"default": settings})
    kept = applied.app.workers["default"]
    assert (kept.account, kept.qos, kept.preferred_hosts) == ("lab", "high", ("a", "b"))
    assert (kept.preemptible, kept.resources) == (False, {"seats": "2"})
    assert not client.apply_app(applied.app).changed
