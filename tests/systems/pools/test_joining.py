import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from tests.access.wire import Wire
from tests.access.world import stored
from tests.support import SLEEP, eventually, is_running
from tests.systems.pools.agents import POOL, Agent
from watchbill import InvalidArgumentError, NotFoundError
from watchbill.runner.v1.runner_pb2 import AttachRequest, Hello

PAGE = (Path(__file__).parents[3] / "docs/pools.md").read_text()


def test_the_manuals_example(own_service, tmp_path):
    [config], [script] = (
        re.findall(rf"```{kind}\n(.*?)```", PAGE, re.S)[:1] for kind in ("toml", "sh")
    )
    service = own_service(config=config)
    machine = Agent(service, tmp_path / "host", "gpu1")
    env = {**machine.env, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    try:
        ran = subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        assert re.search(r"gpu1 +available +1/2 ", ran.stdout)
    finally:
        machine.power_off()


def test_a_replica_that_is_too_old_for_pools_is_passed_over(own_service, join):
    service = own_service(config=POOL, args=["--insecure"])
    old = grpc.server(ThreadPoolExecutor(1))
    servers = f"127.0.0.1:{old.add_insecure_port('127.0.0.1:0')},{service.address}"
    old.start()
    try:
        join(
            service,
            "a",
            env={"WATCHBILL_SERVER": servers, "WATCHBILL_INSECURE": "1", "WATCHBILL_CA": ""},
        )
    finally:
        old.stop(None)
    assert [host.name for host in service.client().list_hosts("lab")] == ["a"]


def test_who_may_join(own_service, join, tmp_path):
    service = own_service(
        config=f'default_queue = "lab/default"\n{POOL}{POOL.replace("lab", "other")}'
    )
    client = service.client()
    with pytest.raises(InvalidArgumentError, match="cluster"):
        client.create_token("hosts", "host")
    with pytest.raises(NotFoundError, match="did you mean 'lab'"):
        client.create_token("hosts", "host", cluster="lba")
    token = client.create_token("hosts", "host", cluster="lab").token
    assert ("host", "lab") in [(one.scope, one.cluster) for one in client.list_tokens()]
    assert "watchbill/private/tokens/hosts" not in stored(service)
    first = join(service, "a", token=token)
    node = client.request_worker("app", command=SLEEP)

    def stranger(**options):
        return Agent(service, tmp_path / "stranger", "a", token=token, **options)

    assert "has for 'lab' alone" in stranger(cluster="other").refusal()
    assert "joined with another key" in stranger().refusal()
    assert "its nodes get a loopback address" in first.log()
    assert "more than was found" not in first.log()
    shutil.copy(first.state / "key", stranger().state / "key")
    hello = {
        "cluster": "lab",
        "name": "b",
        "key": b"k" * 32,
        "offer": {"cpu": 1, "memory_bytes": 1, "unenforced": ["memory"]},
    }
    with Wire(service) as wire:
        twin = {**hello, "name": "a", "key": (first.state / "key").read_bytes().strip()}
        assert wire.outcome("AgentService.Join", token, hello=twin) == "HOST_IN_USE"
        # A host is told nothing of another's node.
        [job] = client.list_jobs()
        claim = AttachRequest(hello=Hello(runner_id="r")).SerializeToString()
        frame = {"channel": 1, "runner": {"tag": job.id}, "message": claim}
        stream = wire.open("AgentService.Join", token)
        stream.send(hello={**hello, "runners": [{"tag": job.id}]})
        epoch = stream.read().welcome.epoch
        stream.send(frames=[frame], exits=[{"runner": {"tag": job.id}}])
        while not (frames := stream.read().frames):
            pass
        assert [(one.closed, one.message) for one in frames] == [(True, b"")]
        # An agent that had joined is told of its removal, though another now has its name.
        stream = wire.open("AgentService.Join", token)
        stream.send(hello={**hello, "name": "a", "epoch": epoch})
        assert stream.read().removed
    assert [one.enforces_memory for one in client.get_status().clusters] == [False, True]
    same_machine = {"WATCHBILL_STATE_DIR": first.env["WATCHBILL_STATE_DIR"]}
    said = join(service, "c", "--memory=99TiB", env=same_machine).log()
    assert "more than was found here" in said
    assert "has nodes as lab/a too" in said

    client.revoke_token("hosts")
    eventually(lambda: "revoked" in first.log())
    assert (client.get_node(node.id).state, is_running(node.pid)) == ("ready", True)
