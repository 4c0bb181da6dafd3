"""The usage of running nodes, for an order of events that real runners rarely produce."""

from types import SimpleNamespace

import pytest

from watchbill.runner.v1 import runner_pb2 as pb
from watchbill.v1.node_pb2 import Node
from watchbill_server.api import usage
from watchbill_server.runners.stream import RunnerStream


@pytest.mark.parametrize(("running", "cpu_seconds"), [("first", 5), ("second", 0)])
async def test_a_node_gets_no_usage_of_its_jobs_next_node(monkeypatch, running, cpu_seconds):
    def answer(question):
        used = pb.Usage(id=question.read_usage.id, incarnation=1, cpu_seconds=5)
        stream.receive(pb.AttachRequest(report=pb.Report(node_id=running)))
        stream.receive(pb.AttachRequest(usage=used))

    hello = pb.Hello(features=["AttachResponse.read_usage"], report=pb.Report(node_id="first"))
    stream = RunnerStream("tag", hello, SimpleNamespace(mark=lambda: None), answer)
    monkeypatch.setattr(usage, "may_relay", lambda _: False)
    live = usage.LiveUsage(
        SimpleNamespace(nodes={}), SimpleNamespace(streams={"first": stream}), None
    )
    node = Node(id="first", pid=1, incarnation=1)
    await live.add_to([node], None, None)
    assert node.cpu_seconds == cpu_seconds
