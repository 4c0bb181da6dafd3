"""What a user would have without watchbill."""

import contextlib
import socket
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import wait_until
from watchbill_server.access.certificates import new_authority, new_server_certificate
from watchbill_server.store.etcd_program import installed_etcd
from watchbill_server.testing import Service

_ONE_CALL = """
import sys, grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
credentials = grpc.ssl_channel_credentials(open(sys.argv[2], "rb").read())
channel = grpc.secure_channel(sys.argv[1], credentials, [("grpc.enable_http_proxy", 0)])
health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
"""


def one_call(service: Service) -> None:
    """Runs a Python process that makes one gRPC call over TLS, and imports nothing of ours."""
    subprocess.run([sys.executable, "-c", _ONE_CALL, service.address, str(service.ca)], check=True)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


@contextlib.contextmanager
def child(command: list[str], **options: object) -> Iterator["subprocess.Popen[bytes]"]:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet | options) as process:  # type: ignore[call-overload]
        try:
            yield process
        finally:
            process.kill()


@dataclass(frozen=True)
class Etcd:
    address: str
    ca: Path

    def etcdctl(self, *words: str) -> list[str]:
        program = installed_etcd().with_name("etcdctl")
        return [str(program), f"--endpoints=https://{self.address}", f"--cacert={self.ca}", *words]


@contextlib.contextmanager
def plain_etcd(folder: Path) -> Iterator[Etcd]:
    """One member with its default timings, over TLS."""
    authority = new_authority("benchmark")
    pair = new_server_certificate(authority, ["127.0.0.1"], 86400)
    folder.mkdir()
    (folder / "ca.pem").write_bytes(authority.certificate)
    (folder / "cert.pem").write_bytes(pair.certificate)
    (folder / "key.pem").write_bytes(pair.key)
    etcd = Etcd(f"127.0.0.1:{free_port()}", folder / "ca.pem")
    flags = [
        f"--listen-client-urls=https://{etcd.address}",
        f"--advertise-client-urls=https://{etcd.address}",
        "--listen-peer-urls=http://127.0.0.1:0",
        "--cert-file=cert.pem",
        "--key-file=key.pem",
    ]
    with child([str(installed_etcd()), *flags], cwd=folder):
        health = etcd.etcdctl("endpoint", "health")
        wait_until(lambda: subprocess.run(health, capture_output=True).returncode == 0)
        yield etcd
