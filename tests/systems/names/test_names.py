"""A host whose name is in neither /etc/hosts nor the DNS."""

import json
import subprocess
import sys

import pytest

from tests.etcd_server import EtcdServer, free_port
from tests.support import run_cli

HOST = "login.test"
SHOW = ["sh", "-c", "echo ${GRPC_DNS_RESOLVER-unset}"]


def by_name(*args):
    port = free_port()
    return [f"--listen=127.0.0.1:{port}", f"--advertise={HOST}:{port}", *args]


def run_program(service, program):
    env = {**service.env, "WATCHBILL_SERVER": f"{HOST}:{service.address.rpartition(':')[2]}"}
    env |= {"WATCHBILL_TOKEN": service.token, "WATCHBILL_CA": str(service.ca)}
    command = [sys.executable, "-c", f"import subprocess; {program}; subprocess.run({SHOW})"]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


def test_clients_runners_relays_and_etcd_are_reached_by_name(own_service, tmp_path):
    with EtcdServer(tmp_path / "etcd") as etcd:
        url = f"--etcd=http://{HOST}:{etcd.port}"
        first = own_service(args=by_name(url))
        assert first.address.startswith(HOST)
        script = f"{SHOW[-1]} $WATCHBILL_SERVER; exec sleep 600"
        node = run_cli(first, "request", "demo", "--json", "--", "sh", "-c", script)
        second = own_service(args=by_name(url))
        relayed = run_cli(second, "logs", json.loads(node.stdout)["id"])
        assert relayed.stdout == f"unset {first.address}\n"
        assert run_cli(second, "run", "demo", "--", *SHOW).stdout == "unset\n"


@pytest.mark.parametrize(
    "imports",
    [
        "import watchbill",
        "import grpc, grpc.aio, watchbill",
        "import grpc, watchbill; grpc.insecure_channel('unix:unused').close()",
    ],
)
def test_a_program_may_use_grpc_too(own_service, imports):
    done = run_program(
        own_service(args=by_name()), f"{imports}; watchbill.Client().list_nodes('a')"
    )
    assert done.stdout == "unset\n", done.stderr


def test_a_users_own_choice_stands(own_service):
    service = own_service(args=by_name(), env={"GRPC_DNS_RESOLVER": "ares"})
    assert "cannot be resolved" in run_cli(service, "ls", check=False).stderr
    native = {**service.env, "GRPC_DNS_RESOLVER": "native"}
    assert run_cli(service, "run", "demo", "--", *SHOW, env=native).stdout == "native\n"
