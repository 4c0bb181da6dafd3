"""The spelling `{wb:NAME}`, from a request to its command."""

import psutil

from tests.support import eventually
from watchbill._shared import features
from watchbill.runner.v1 import runner_pb2 as pb
from watchbill.v1.app_pb2 import Template
from watchbill_server.runners.reports import too_old


def test_they_are_replaced_in_the_command_and_in_env(client, app):
    env = {"SHARD": "{wb:app}/{wb:index}/{index}", "OLD": "{port}", "WATCHBILL_LOCAL_SIZE": "mine"}
    nodes = client.request_workers(app, 2, command=["sleep", "60{wb:index}"], env=env)
    for index, asked in enumerate(nodes.nodes):
        eventually(lambda asked=asked: client.get_node(app, asked.id).state == "ready")
        node = client.get_node(app, asked.id)
        process = psutil.Process(node.pid)
        seen = process.environ()
        assert process.cmdline() == ["sleep", f"60{index}"]
        assert (seen["SHARD"], seen["OLD"]) == (f"{app}/{index}/{{index}}", "{port}")
        assert (seen["WATCHBILL_INDEX"], seen["WATCHBILL_LOCAL_RANK"]) == (str(index), "0")
        assert (seen["WATCHBILL_LOCAL_SIZE"], seen["WATCHBILL_JOB_ID"]) == ("mine", node.job_id)
        assert "env: {port} in OLD stays as typed. Write {wb:port}" in " ".join(node.warnings)


def test_a_port_in_env_is_waited_for(client, app):
    command = ["sh", "-c", "exec python3 -S -m http.server $PORT --bind $WATCHBILL_HOST"]
    node = client.request_worker(app, command=command, env={"PORT": "{wb:port}"})
    listening = psutil.Process(node.pid).net_connections()
    assert node.address.endswith(f":{listening[0].laddr.port}")


def test_they_are_kept_from_older_replicas_and_runners():
    assert not features.used(Template(command=["{port}", "{wb:other}"], env={"A": "{port}"}))
    assert features.used(Template(env={"A": "{wb:port}"})) == {"{wb:port}"}
    assignment = pb.Assignment(command=["echo", "{wb:index}"])
    assert "too old for {wb:index}" in too_old(pb.Hello(), assignment).message
    assert not too_old(pb.Hello(features=features.declared(pb.DESCRIPTOR)), assignment)
