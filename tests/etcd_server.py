"""A real etcd on loopback, as a deployment would bring for `watchbill serve --etcd`."""

import json
import os
import socket
import subprocess
from pathlib import Path

import trustme

from tests.support import eventually
from watchbill_server.store.etcd.binary import installed_etcd

ROOT_PASSWORD = "root-password"


class EtcdServer:
    """One member, in a folder of its own. As a context manager it starts and ends with the block.

    With `tls` it serves https, and with `client_certificates` it also demands one of each client.
    Another `program` needs an etcdctl beside it.
    """

    def __init__(self, folder, *, program=None, flags=(), tls=False, client_certificates=False):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.program = program or installed_etcd()
        self.port = free_port()
        self.tls = tls or client_certificates
        self.url = f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"
        self.ca = self.folder / "ca.pem"
        self.flags = list(flags)
        self.process = None
        self.env = {
            "PATH": f"{self.program.parent}{os.pathsep}{os.environ['PATH']}",
            "ETCDCTL_ENDPOINTS": self.url,
            "ETCDCTL_COMMAND_TIMEOUT": "30s",
            "ETCDCTL_DIAL_TIMEOUT": "30s",
        }
        """The variables with which etcdctl acts as this etcd's administrator."""
        if self.tls:
            self._authority = trustme.CA()
            self._authority.cert_pem.write_to_path(self.ca)
            cert, key = self.issue("server")
            self.flags += [f"--cert-file={cert}", f"--key-file={key}"]
            self.env["ETCDCTL_CACERT"] = str(self.ca)
        if client_certificates:
            self.flags += ["--client-cert-auth", f"--trusted-ca-file={self.ca}"]
            self.env["ETCDCTL_CERT"], self.env["ETCDCTL_KEY"] = map(str, self.issue("root"))

    def issue(self, name):
        """Gives the paths of a certificate and its key. etcd takes `name` for the user's."""
        cert, key = self.folder / f"{name}.pem", self.folder / f"{name}-key.pem"
        issued = self._authority.issue_cert("127.0.0.1", common_name=name)
        issued.cert_chain_pems[0].write_to_path(cert)
        issued.private_key_pem.write_to_path(key)
        return cert, key

    def start(self):
        """Returns once it answers. After a stop, it comes back with its data and its port."""
        (self.folder / "peer:0").unlink(missing_ok=True)
        with (self.folder / "etcd.log").open("ab") as log:
            self.process = subprocess.Popen(
                [
                    self.program,
                    "--data-dir=data",
                    f"--listen-client-urls={self.url}",
                    f"--advertise-client-urls={self.url}",
                    "--listen-peer-urls=unix://peer:0",
                    "--heartbeat-interval=20",
                    "--election-timeout=200",
                    "--bcrypt-cost=4",
                    "--logger=zap",
                    *self.flags,
                ],
                cwd=self.folder,
                env={},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        eventually(self._is_listening)
        self.ctl("get", "anything")
        return self

    def stop(self):
        """Ends it as a crash would."""
        if self.process:
            self.process.kill()
            self.process.wait()

    def ctl(self, *args, check=True, env=None, **options):
        """Runs etcdctl, as the administrator unless `env` says otherwise."""
        done = subprocess.run(
            [self.program.with_name("etcdctl"), *args],
            **{"env": self.env | (env or {}), "capture_output": True, "text": True, **options},
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    def json(self, *args):
        return json.loads(self.ctl("--write-out=json", *args).stdout)

    def keys(self, prefix=""):
        return self.ctl("get", "--prefix", "--keys-only", prefix).stdout.split()

    def add_user(self, name, password, readwrite):
        """Makes a user, and a role of that name for the keys under the prefix `readwrite`."""
        self.ctl("role", "add", name)
        self.ctl("role", "grant-permission", name, "--prefix", "readwrite", readwrite)
        self.ctl("user", "add", f"{name}:{password}")
        self.ctl("user", "grant-role", name, name)

    def enable_auth(self):
        self.ctl("user", "add", f"root:{ROOT_PASSWORD}")
        self.ctl("auth", "enable")
        self.env["ETCDCTL_USER"] = f"root:{ROOT_PASSWORD}"

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_):
        self.stop()

    def _is_listening(self):
        assert self.process.poll() is None, (self.folder / "etcd.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
