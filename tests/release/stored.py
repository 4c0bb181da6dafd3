"""Makes the fixture of a stored format, and puts one back in place.

python -m tests.release.stored tests/release/format_N_RELEASE
"""

import base64
import contextlib
import dataclasses
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import grpc
from aetcd import rpc
from google.protobuf import text_format

from tests.etcd_server import EtcdServer
from tests.support import eventually
from watchbill import NodeFailedError
from watchbill_server.access.certificates import new_authority
from watchbill_server.records.records_pb2 import AppRecord, Installation, ReplicaRecord
from watchbill_server.store.state import State
from watchbill_server.testing import Service

CONFIG = """\
default_queue = "pretend/main"
[limits]
keep_ended = "3000d"
keep_events = "3000d"
[clusters.here]
driver = "local"
[clusters.pretend]
driver = "dummy"
[clusters.pretend.queues.main]
total_nodes = 10
[clusters.pretend.queues.warm]
warm = 1
[clusters.lab]
driver = "pool"
[clusters.packed]
driver = "pool"
grow = { queue = "pretend/main", cpu = 2, max_hosts = 1 }
"""
_INSTALLATION = "watchbill/private/installation/only"
_APPS = "watchbill/private/apps/"
_REPLICAS = "watchbill/private/replicas/"
_LEASE, _LEASE_SECONDS = 1, 600


def answers(client):
    """What the service tells its users of the stored records."""
    [node_set] = client.list_node_sets("")
    told = {
        "apps": client.list_apps(),
        "nodes": client.list_nodes("", include_ended=True),
        "node_set": client.get_node_set(node_set.id),
        "jobs": client.list_jobs(),
        "queues": client.list_queues("pretend"),
        "tokens": [token for token in client.list_tokens() if token.name in ("reader", "lab")],
        "members": client.list_members("shop").members,
        "events": list(client.watch_events("", follow=False)),
        "histories": {
            app.name: client.get_app_history(app.name) for app in client.list_apps() if app.version
        },
        "hosts": {
            cluster.name: client.list_hosts(cluster.name)
            for cluster in client.get_status().clusters
            if cluster.driver == "pool"
        },
        "logs": [
            list(client.stream_logs(node.id))
            for node in client.list_nodes("", include_ended=True)
            if node.state == "failed"
        ],
    }
    return json.loads(json.dumps(told, default=_plain))


def install(fixture, state_dir):
    """Writes each key at the revision that it had, since cursors and orders rest on those.

    The replica that stored them keeps its duties until `end_old_replica`. So nothing acts on the
    records before they are compared, however old they have become.
    """
    shutil.copytree(fixture / "state", state_dir)
    writes = defaultdict(list)
    for pair in json.loads((fixture / "etcd.json").read_text()):
        for revision in {pair["created"], pair["modified"]}:
            writes[revision].append(pair)
    with (
        EtcdServer(state_dir / "etcd") as etcd,
        grpc.insecure_channel(f"127.0.0.1:{etcd.port}", [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        rpc.LeaseStub(channel).LeaseGrant(rpc.LeaseGrantRequest(ID=_LEASE, TTL=_LEASE_SECONDS))
        for revision in range(2, max(writes) + 1):
            puts = [
                rpc.PutRequest(
                    key=pair["key"].encode(),
                    value=_portable(pair["key"], base64.b64decode(pair["value"]), fresh=True),
                    lease=_LEASE * pair["leased"],
                )
                for pair in writes[revision]
            ] or [rpc.PutRequest(key=b"filler")]
            reply = rpc.KVStub(channel).Txn(
                rpc.TxnRequest(success=[{"request_put": put} for put in puts])
            )
            assert reply.header.revision == revision


def end_old_replica(state_dir):
    with _embedded_etcd(state_dir) as channel:
        rpc.LeaseStub(channel).LeaseRevoke(rpc.LeaseRevokeRequest(ID=_LEASE))


def make(fixture):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        service = stack.enter_context(Service(folder, config='[limits]\nkeep_events = "1s"'))
        with service.client() as client:
            client.publish_event("shop", "shop.forgotten")
            eventually(lambda: not list(client.watch_events(follow=False)))
        service.stop()
        service.config = CONFIG
        client = stack.enter_context(service.start().client())
        _use_what_0_1_0_has(client, stack)
        _use_what_0_2_0_adds(service, client, stack)
        fixture.mkdir()
        (fixture / "config.toml").write_text(CONFIG)
        _write(fixture / "answers.json", answers(client))
        _write(fixture / "etcd.json", list(_keys(service.state_dir)))
        for name, blanked in (
            ("client.json", {"token": "", "ca": "ca.pem"}),
            ("etcd/program.json", {"program": "etcd"}),
        ):
            content = json.loads((service.state_dir / name).read_text())
            _write(fixture / "state" / name, content | blanked)
        for logs in service.state_dir.glob("clusters/here/logs.*"):
            shutil.copytree(logs, fixture / "state" / logs.relative_to(service.state_dir))


def _use_what_0_1_0_has(client, stack):
    template = {"command": ["work", "{port}"], "env": {"MODE": "fast"}, "setup": ["true"]}
    client.apply_app("shop", supervisor=template, workers={"default": {**template, "count": 2}})
    client.wait_app("shop")
    stack.enter_context(client.register("shop", "127.0.0.1:1", labels={"zone": "a"}))
    stack.enter_context(client.hold_nodes("shop", "owner"))
    client.request_worker("shop", request_id="owned", owner="owner", memory_bytes="1GiB")
    client.release_worker(client.request_worker("shop").id)
    client.release_worker("shop", request_id="never-came")
    node_set = client.wait_node_set(client.create_node_set("shop", 2).id)
    client.annotate_node_set(node_set.id, annotations={"step": "7"})
    with contextlib.suppress(NodeFailedError):
        fails = ["sh", "-c", "echo no licence; exit 3", "{port}"]
        client.request_worker("shop", request_id="fails", queue="here", command=fails, cwd="/")
    client.create_dashboard_link()
    client.create_token("reader", "read", app="shop")
    client.publish_event("shop", "shop.opened", data={"by": "fixture"}, request_id="opened")
    eventually(lambda: client.get_queue("pretend/warm").warm_slots)
    eventually(lambda: len(client.list_jobs()) == 6)


def _use_what_0_2_0_adds(service, client, stack):
    template = {
        "command": ["serve", "{wb:port}"],
        "count": 1,
        "labels": {"version": "v1"},
        "health": {"check": "http:/healthz", "unlist_after": 3},
        "drain": "1s",
        "replace_ahead": "1h",
        "stop_grace": "5s",
        "update": {"min_healthy": "0.1s", "at_a_time": 1},
    }
    for version in "v1", "v2":
        client.apply_app("site", workers={"default": template | {"labels": {"version": version}}})
        client.wait_app("site")
    eventually(lambda: len(client.list_nodes("site")) == 1)

    again = {"restart_on": ["failed"], "max_restarts": 1, "warn": "USR1@1m", "walltime": "1h"}
    fails = ["sh", "-c", "echo attempt {wb:attempt}; exit 4"]
    client.request_workers("batch", 1, queue="here", command=fails, cwd="/", **again)
    eventually(lambda: client.list_nodes("batch", include_ended=True)[0].state == "failed")

    client.create_token("lab", "host", cluster="lab")
    join = ["join", "lab", "--name=one", "--cpu=2", "--memory=1GiB", "--resource=ssd=yes"]
    agent = subprocess.Popen([sys.executable, "-m", "watchbill", *join], env=service.env)
    stack.callback(agent.wait)
    stack.callback(client.remove_host, "lab", "one")
    client.request_worker("batch", queue="lab", command=["sleep", "600"], cwd="/")
    client.drain_host("lab", "one")
    client.request_workers("batch", 1, queue="packed", command=["true"], cwd="/")
    eventually(lambda: len(client.list_jobs()) == 9)


def _embedded_etcd(state_dir):
    options = [("grpc.default_authority", "localhost")]
    return grpc.insecure_channel(f"unix:{state_dir}/etcd/client:0", options)


def _keys(state_dir):
    with _embedded_etcd(state_dir) as channel:
        pairs = rpc.KVStub(channel).Range(rpc.RangeRequest(key=b"\0", range_end=b"\0")).kvs
    for pair in pairs:
        value = _portable(pair.key.decode(), pair.value, fresh=False)
        yield {
            "key": pair.key.decode(),
            "value": base64.b64encode(value).decode(),
            "created": pair.create_revision,
            "modified": pair.mod_revision,
            "leased": bool(pair.lease),
        }


def _portable(key, value, *, fresh):
    """The fixture holds no secret and names no machine. Each run gets fresh secrets."""
    secret = secrets.token_bytes(32) if fresh else b""
    if key == _INSTALLATION:
        record = Installation.FromString(value)
        authority = new_authority(record.id)
        record.ca_key, record.ca_certificate = authority if fresh else (b"", b"")
        record.signing_key = secret
    elif key.startswith(_APPS):
        record = AppRecord.FromString(value)
        record.secret = secret
    elif key.startswith(_REPLICAS):
        # On the machine that made the fixture, it would be seen to have gone.
        record = ReplicaRecord.FromString(value)
        record.process_space = "elsewhere"
    elif sys.executable.encode() in value:
        table, row_id = State().locate(key.removeprefix("watchbill/"))
        table.store(row_id, value, 1, 1, 0)
        record = table.rows[row_id].value
        text = text_format.MessageToString(record).replace(sys.executable, "python3")
        record = text_format.Parse(text, type(record)())
    else:
        return value
    return record.SerializeToString()


def _plain(value):
    if dataclasses.is_dataclass(value):
        return vars(value)
    return dict(value) if hasattr(value, "items") else str(value)


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    os.chdir("/")  # Records hold their caller's folder.
    make(target)
