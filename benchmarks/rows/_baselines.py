"""What a user would have without watchbill."""

import contextlib
import socket
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import TOOLS, wait_until
from watchbill_server.access.certificates import new_authority, new_server_certificate
from watchbill_server.store.etcd.binary import installed_etcd
from watchbill_server.testing import Service

ON_CURRENT_ETCD = f'[etcd]\nprogram = "{TOOLS / "etcd"}"\n'
"""A config with which a service embeds the same etcd as the baseline runs."""
OWN_SESSION = {"start_new_session": True}
"""As a service has. Linux shares the cores among sessions first, and then within each."""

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
    pid: int

    @property
    def config(self) -> str:
        """For replicas that share it."""
        return f'[etcd]\nendpoints = ["https://{self.address}"]\nca = "{self.ca}"\n'

    def etcdctl(self, *words: str) -> list[str]:
        program = installed_etcd().with_name("etcdctl")
        return [str(program), f"--endpoints=https://{self.address}", f"--cacert={self.ca}", *words]


def write_certificates(folder: Path) -> None:
    """Writes ca.pem, cert.pem and key.pem, of the kind that a replica issues."""
    authority = new_authority("benchmark")
    pair = new_server_certificate(authority, ["127.0.0.1"], 86400)
    (folder / "ca.pem").write_bytes(authority.certificate)
    (folder / "cert.pem").write_bytes(pair.certificate)
    (folder / "key.pem").write_bytes(pair.key)


@contextlib.contextmanager
def plain_etcd(folder: Path) -> Iterator[Etcd]:
    """One member of a current etcd with its default timings, over TLS."""
    folder.mkdir()
    write_certificates(folder)
    address = f"127.0.0.1:{free_port()}"
    flags = [
        f"--listen-client-urls=https://{address}",
        f"--advertise-client-urls=https://{address}",
        # With a port of its own for HTTP, etcd serves gRPC natively, as its manual recommends.
        f"--listen-client-http-urls=https://127.0.0.1:{free_port()}",
        "--listen-peer-urls=http://127.0.0.1:0",
        "--log-level=error",
        "--cert-file=cert.pem",
        "--key-file=key.pem",
    ]
    with child([str(TOOLS / "etcd"), *flags], cwd=folder, **OWN_SESSION) as process:
        etcd = Etcd(address, folder / "ca.pem", process.pid)
        health = etcd.etcdctl("endpoint", "health")
        wait_until(lambda: subprocess.run(health, capture_output=True).returncode == 0)
        yield etcd
