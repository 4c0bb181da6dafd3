import json
import shutil
import sys

import grpc
import pytest

from tests.access.wire import request_of
from tests.access.world import APP, fresh_name
from tests.runners.test_logs import segments
from tests.support import SLEEP, eventually
from watchbill import InvalidArgumentError
from watchbill._convert import template_fields
from watchbill._convert.template_fields import COMMAND_BYTES, ENV_BYTES
from watchbill_server import limits

REQUEST, REGISTER = "ClusterService.RequestWorkers", "ClusterService.Register"


def text(size):
    """Of so many bytes, in fewer characters."""
    return "é" * (size // 2) + "x" * (size % 2)


def join(labels):
    return {"join": {"app": APP, "address": f"{fresh_name()}:1", "labels": labels}}


def request(**fields):
    return {"app": APP, **fields}


def templates(count):
    return {"app": {"name": "big", "workers": {f"t{n}": {"command": SLEEP} for n in range(count)}}}


def stored(**fields):
    return {"app": {"name": "big", "workers": {"t": {"command": SLEEP, **fields}}}}


# Each word, name and value costs a byte more than its length.
CASES = [
    ("labels", "LABELS", REGISTER, lambda n: join({str(key): "" for key in range(n)})),
    ("labels", "LABEL_BYTES", REGISTER, lambda n: join({"k": text(n - 3)})),
    ("command", "COMMAND_BYTES", REQUEST, lambda n: request(command=[text(n - 1)])),
    ("command", "COMMAND_BYTES", REQUEST, lambda n: request(command=["x", *[""] * (n - 2)])),
    ("env", "ENV_BYTES", REQUEST, lambda n: request(env={"K": text(n - 3)})),
    ("cwd", "PATH_BYTES", REQUEST, lambda n: request(cwd=text(n - 1))),
    ("request_id", "REQUEST_ID_BYTES", REQUEST, lambda n: request(request_id=text(n))),
    ("account", "SITE_SETTING_BYTES", REQUEST, lambda n: request(account=text(n - 1))),
    (
        "count",
        "RANKS_PER_SET",
        "ResourceService.CheckRequest",
        lambda n: {"workers": request(count=n), "together": True},
    ),
    ("workers", "TEMPLATES_PER_APP", "AppService.ApplyApp", templates),
    ("workers.t.env", "ENV_BYTES", "AppService.ApplyApp", lambda n: stored(env={"K": text(n - 3)})),
    ("workers.t.cpu", "CPUS_PER_NODE", "AppService.ApplyApp", lambda n: stored(cpu=n)),
    ("workers.t.gpus", "GPUS_PER_NODE", "AppService.ApplyApp", lambda n: stored(gpus=n)),
]


@pytest.mark.parametrize(("field", "name", "rpc", "fields"), CASES)
def test_a_limit_is_reached_and_not_passed(wire, field, name, rpc, fields):
    limit = (vars(limits) | vars(template_fields))[name]
    for amount in (limit + 1, limit * 3):
        refused = wire.open(rpc, timeout=20).send(**fields(amount))
        assert refused.outcome() == "LIMIT_EXCEEDED"
        assert refused.message.startswith(f"{field}: {amount} ")
        assert f"limit of {limit}" in refused.message
    assert wire.outcome(rpc, **fields(limit)) == "OK"


def test_annotations_stop_at_their_limit_and_keep_what_was_there(world):
    client, node_set = world.client, world.pretend_set()
    most = {"k": text(limits.ANNOTATION_BYTES - 3)}
    client.annotate_node_set(node_set.id, annotations=most)
    with pytest.raises(InvalidArgumentError, match=f"limit of {limits.ANNOTATION_BYTES}"):
        client.annotate_node_set(node_set.id, annotations={"one": "more"})
    assert client.get_node_set(node_set.id).annotations == most


@pytest.mark.parametrize("count", [limits.NODES_PER_REQUEST + 1, 2**31 - 1])
def test_a_request_for_too_many_nodes_starts_none(world, count):
    app = fresh_name()
    with pytest.raises(InvalidArgumentError, match=f"limit of {limits.NODES_PER_REQUEST}"):
        world.client.request_workers(app, count, command=SLEEP)
    assert world.client.list_nodes(app, include_ended=True) == []


def test_the_largest_command_and_environment_reach_the_process_whole(world):
    app = fresh_name()
    script = "import os, sys; print([len(x) for x in (sys.argv[1], *map(os.getenv, 'AB'))])"
    words = [sys.executable, "-S", "-c", script]
    argument = "x" * (COMMAND_BYTES - sum(len(word.encode()) + 1 for word in words) - 1)
    value = "x" * (ENV_BYTES - 3)
    template = {"command": [*words, argument], "env": {"A": value}, "queue": "local/default"}
    world.client.apply_app(app, workers={"default": template})
    node = world.client.request_worker(app, env={"B": value})
    said = b"".join(chunk.data for chunk in world.client.stream_logs(node.id, follow=True))
    assert json.loads(said) == [len(argument), len(value), len(value)]


def test_the_largest_labels_come_back_whole_however_they_are_escaped(world):
    app, labels = fresh_name(), {"k": "\x01" * (limits.LABEL_BYTES - 3)}
    with world.client.register(app, "a:1", labels=labels):
        assert world.client.list_members(app).members[0].labels == labels


def first_field(content):
    size = len(content)
    length = bytes([*(size >> shift & 0x7F | 0x80 for shift in (0, 7, 14)), size >> 21])
    return b"\x0a" + length + content


def message_of(rpc, size):
    """A valid message, padded with a long `app` that the real one overrides."""
    fields = join({}) if rpc == REGISTER else request()
    message = request_of(rpc, **fields).SerializeToString()
    if rpc == REGISTER:
        return first_field(first_field(bytes(size - len(message) - 10))) + message
    return first_field(bytes(size - len(message) - 5)) + message


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
@pytest.mark.parametrize("rpc", ["AppService.GetApp", "ClusterService.WatchNodes", REGISTER])
def test_the_limit_on_a_message(wire, rpc, compression):
    def sent(size):
        return wire.open(rpc, compression=compression, timeout=20).send(message_of(rpc, size))

    for size in (limits.MESSAGE_BYTES + 1, 16 * limits.MESSAGE_BYTES):
        refused = sent(size)
        assert refused.outcome() == "RESOURCE_EXHAUSTED"
        # The words are gRPC's, which gives no figure for a message that grows as it is unpacked.
        assert ("larger than max" if compression else str(limits.MESSAGE_BYTES)) in refused.message
    assert sent(limits.MESSAGE_BYTES).outcome() == "OK"


def test_the_largest_apps_are_listed_in_messages_that_any_client_takes(world, wire):
    template = {"command": ["x" * (COMMAND_BYTES - 1)]}
    workers = {f"t{n}": template for n in range(limits.MESSAGE_BYTES // COMMAND_BYTES)}
    names = {fresh_name() for _ in range(5)}
    for name in names:
        world.client.apply_app(name, workers=workers)
    listed, page_token = set(), ""
    while True:
        page = wire.ask("AppService.ListApps", page_token=page_token)
        listed |= {app.name for app in page.apps}
        if not (page_token := page.next_page_token):
            break
    assert names <= listed
    for name in names:
        world.client.delete_app(name)


def test_with_no_files_only_the_end_of_a_log_is_kept(world):
    size, client = 20 * 2**20, world.client
    script = f"head -c {size - 3} /dev/zero | tr '\\0' x; printf end; exec sleep 600"
    node = client.request_worker(APP, command=["sh", "-c", script], queue="local/default")

    def kept():
        chunks = list(client.stream_logs(node.id))
        data = b"".join(chunk.data for chunk in chunks)
        assert data.endswith(b"xend")
        assert chunks[0].offset + len(data) == size
        return len(data)

    eventually(lambda: sum(one.stat().st_size for one in segments(world.service, node)) == size)
    shutil.rmtree(segments(world.service, node)[0].parent)
    assert kept() == 2 * 2**20
    client.release_worker(node.id)
    assert kept() == limits.ARCHIVED_LOG_BYTES
    assert len(client.get_node(node.id).log_tail) == limits.LOG_TAIL_BYTES
