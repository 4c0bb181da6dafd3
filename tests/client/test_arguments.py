"""No service runs here, so each error that names its argument was raised before any call."""

import math
import os
from datetime import timedelta
from pathlib import Path

import pytest

from watchbill import Client, ClusterBackend, InvalidArgumentError, NodeRole
from watchbill._convert.template_fields import node_fields


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        *[("cpu", value) for value in (0, -1, math.nan, math.inf, "many", True, [1])],
        *[("memory_bytes", value) for value in (0, -(2**30), math.nan, 4, "4 parsecs", "")],
        *[("timeout", value) for value in (0, -1, math.nan, math.inf, "soon", "1:30", True)],
        *[("gpus", value) for value in (-1, 0.5, 2**31)],
        *[("count", value) for value in (0, -1, 1.5, math.nan, None)],
        *[("command", value) for value in ("python3 worker.py", [], [""], [None], ["a\0"], 5)],
        *[("env", value) for value in ({"N": 1}, {1: "a"}, ["A=b"], {"A": "\udcff"})],
        ("walltime", timedelta(0)),
        ("ready", "udp"),
        ("template", "a b"),
        *[("app", value) for value in ("a/b", 7, None)],
    ],
)
def test_a_bad_argument_is_named(argument, value):
    with pytest.raises(InvalidArgumentError, match=f"^{argument}: .*; ") as caught:
        Client().request_workers(**{"app": "demo", argument: value})
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.request_worker("demo", memory="1GiB"), "did you mean 'memory_bytes'"),
        (lambda c: c.request_worker("demo", command=["x" * 2**20]), "limit of 1 MiB"),
        (lambda c: c.register("demo", "no-port"), "^address: "),
        (lambda c: c.register("demo", "a:1", role="superviser"), "^role: .*'supervisor'"),
        (lambda c: c.register("demo", "a:1", ttl=0), "^ttl: "),
        (lambda c: c.watch_supervisors("a b"), "^app: "),
        (lambda c: c.get_node(), "^node: "),
        (lambda c: c.get_node("a:1"), "^app: "),
        (lambda c: c.release_worker("demo", "n", request_id="r"), "not both"),
        (lambda c: c.apply_app("demo", workers={"big": {"cpu": 0}}), r"^workers\.big: cpu: "),
        (lambda c: c.create_token("ci", "root"), "^scope: "),
        (lambda c: Client("http://a:1"), "^server: "),
        (lambda c: Client(token="two words"), "^token: "),
        (lambda c: Client(ca="ca.pem", insecure=True), "only one"),
        (lambda c: Client(outage_timeout=-1), "^outage_timeout: "),
    ],
)
def test_other_bad_arguments(call, message):
    with pytest.raises(InvalidArgumentError, match=message):
        call(Client())


@pytest.mark.parametrize("lookup", ["a/demo", "a:1/de/mo", "http://a:1/demo", "a:1", None, 5])
async def test_a_bad_lookup_address_is_named(lookup):
    with pytest.raises(InvalidArgumentError, match=r"^lookup_address: "):
        await ClusterBackend.create(NodeRole.WORKER, lookup, "a:2")


@pytest.mark.parametrize("walltime", [5400, 5400.0, "90m", " 01:30:00 ", timedelta(minutes=90)])
@pytest.mark.parametrize("memory", [2**30, float(2**30), "1GiB", " 1 gib "])
def test_sizes_and_durations_may_be_numbers_or_text(walltime, memory):
    fields = node_fields({"walltime": walltime, "memory_bytes": memory})
    assert (fields["walltime"].ToSeconds(), fields["memory_bytes"]) == (5400, 2**30)


def test_a_command_prefers_the_callers_folder():
    assert node_fields({"command": (Path("/bin/sleep"), 5)}) == {
        "command": ["/bin/sleep", "5"],
        "preferred_cwd": os.getcwd(),
    }
    assert node_fields({"command": None}) == {}
