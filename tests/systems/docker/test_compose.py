import json

import psutil
import pytest

from tests.support import fetch
from tests.systems.batch.user import until
from tests.systems.docker.engine import ROOT, examples


@pytest.fixture
def compose(engine):
    def compose(words):
        return engine.run(f"docker compose {words}", cwd=ROOT / "docker")

    yield compose
    print(compose("logs --tail 8"))
    compose("down --volumes --timeout 1")


def ready_nodes(compose, replica):
    listed = map(json.loads, compose(f"exec -T {replica} watchbill ls --json").splitlines())
    return {one["id"]: (one["pid"], one["address"]) for one in listed if one["state"] == "ready"}


def test_workers_outlast_a_replica_an_etcd_member_and_their_own_serve(engine, compose):
    start, from_outside = examples("Compose")
    engine.run(start)
    before = until(lambda: len(nodes := ready_nodes(compose, "replica2")) == 4 and nodes)
    assert engine.run(from_outside, cwd=ROOT / "docker").strip() in [a for _, a in before.values()]
    assert "http.server" not in compose("top replica1 replica2")
    member = json.loads(compose("exec -T etcd1 etcdctl endpoint status --write-out json"))
    assert member[0]["Status"]["version"].startswith("3.6.")

    compose("stop replica1")
    compose("kill etcd1")
    init = engine.run("docker inspect --format {{.State.Pid}} watchbill-workers-1")
    (loop,) = psutil.Process(int(init)).children()
    (serve,) = loop.children()
    serve.kill()
    compose("exec -T replica2 watchbill request demo --timeout 2m")
    after = ready_nodes(compose, "replica2")
    assert len(after) == 5 and before.items() <= after.items()
    assert all(fetch(address) for _, address in after.values())
