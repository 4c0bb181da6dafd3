"""A service with something of everything in one app, and a credential of every kind."""

import contextlib
import os
import uuid
from types import SimpleNamespace

import grpc
from aetcd import rpc

from tests.support import SLEEP, eventually
from watchbill_server.access.credentials import job_token
from watchbill_server.records.records_pb2 import Installation

CONFIG = """
default_queue = "pretend/default"
[clusters.local]
driver = "local"
[clusters.pretend]
driver = "dummy"
hosts = 100
[clusters.lab]
driver = "pool"
"""
SCOPES = ("read", "member", "allocate", "launch", "admin")
APP = "the-guarded-app"
ENV_VALUE = "the-password-of-a-database"


def fresh_name():
    return f"x{uuid.uuid4().hex[:10]}"


@contextlib.contextmanager
def store_of(service):
    """The embedded etcd, which the service's own account may reach."""
    folder = os.open(service.state_dir / "etcd", os.O_RDONLY)
    options = [("grpc.default_authority", "localhost"), ("grpc.max_receive_message_length", -1)]
    try:
        with grpc.insecure_channel(f"unix:/proc/self/fd/{folder}/client:0", options) as channel:
            yield rpc.KVStub(channel)
    finally:
        os.close(folder)


def stored(service):
    with store_of(service) as store:
        pairs = store.Range(rpc.RangeRequest(key=b"\0", range_end=b"\0")).kvs
    return {pair.key.decode(): pair.value for pair in pairs}


class World:
    def __init__(self, service, client, folder):
        self.service, self.client, self._folder = service, client, folder
        client.apply_app(APP, workers={"default": {"command": SLEEP, "env": {"KEY": ENV_VALUE}}})
        self.tokens = {scope: self.new_token(scope).token for scope in SCOPES}
        self.tokens["this app"] = self.new_token("admin", app=APP).token
        self.tokens["other app"] = self.new_token("admin", app="other").token
        self.tokens["host"] = self.new_token("host", cluster="lab").token
        self.tokens["expired"] = self.new_token("admin", ttl=0.001).token
        revoked = self.new_token("admin")
        client.revoke_token(revoked.info.name)
        self.tokens["revoked"] = revoked.token
        self.node, self.tokens["node"] = self.real_node()
        self.node_set = self.pretend_set()
        self.tokens["job"] = self.job_credential(self.node)

    def new_token(self, scope, **options):
        return self.client.create_token(fresh_name(), scope, **options)

    def pretend_node(self):
        return self.client.request_worker(APP)

    def pretend_set(self):
        return self.client.wait_node_set(self.client.create_node_set(APP, 2).id)

    def real_node(self):
        """A running process, and the token that it was given."""
        file = self._folder / fresh_name()
        script = 'echo started; echo "$WATCHBILL_TOKEN" > "$0"; exec sleep 600'
        command = ["sh", "-c", script, str(file)]
        node = self.client.request_worker(APP, command=command, queue="local/default")
        return node, eventually(lambda: file.exists() and file.read_text().strip())

    def job_of(self, node):
        return next(job for job in self.client.list_jobs() if node.id in job.node_ids)

    def job_credential(self, node):
        """A runner keeps its credential in memory alone, so this one is signed afresh."""
        record = stored(self.service)["watchbill/private/installation/only"]
        state = SimpleNamespace(installation=Installation.FromString(record))
        return job_token(state, self.job_of(node).id)
