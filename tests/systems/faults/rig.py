"""Three replicas on three etcd members, each on a host of its own."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tests.support import eventually
from tests.systems.faults.daemons import Daemon
from tests.systems.faults.network import ETCD, REPLICAS, ip_of
from tests.systems.faults.traps import Traps
from watchbill import Client
from watchbill_server.store.etcd.binary import installed_etcd

PATIENCE = 180
"""Seconds for anything that must happen. Only a failing test waits that long."""
LIMIT = 5


def etcd_program():
    return os.environ.get("ETCD") or installed_etcd()


def address_of(replica):
    return f"{ip_of(replica)}:7400"


def url_of(member, port=2379):
    return f"http://{ip_of(member)}:{port}"


@contextlib.contextmanager
def repeating(step, interval):
    stopping, failures = threading.Event(), []

    def repeat():
        try:
            while not stopping.wait(interval):
                step()
        except Exception as error:
            failures.append(error)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
    if failures:
        raise failures[0]


class Rig(contextlib.ExitStack):
    """`settings` are top-level lines of every replica's config."""

    def __init__(self, network, folder, scheduler, settings="", sabotage="", warm=0, limit=LIMIT):
        super().__init__()
        self.network, self.folder, self.scheduler = network, folder, scheduler
        self.traps = Traps(folder)
        self.daemons = {}
        self._settings, self._sabotage, self._warm = settings, sabotage, warm
        self.limit = limit

    def start(self):
        # In memory, since a busy disk would hold elections that no schedule asked for.
        data = Path(tempfile.mkdtemp(dir="/run"))
        self.callback(shutil.rmtree, data)
        self.callback(self._end_everything)
        self.enter_context(repeating(self._revive, 0.1))
        for member in ETCD:
            self.add(member, _etcd_command(member, data))
        self.scheduler.prepare(self)
        for replica in REPLICAS:
            self.configure(replica, self.limit)
            state = {"WATCHBILL_STATE_DIR": str(self.folder / replica)}
            self.add(replica, self._replica_command(replica), state)
        self.until_serving(*REPLICAS)
        saved = json.loads((self.folder / REPLICAS[0] / "client.json").read_text())
        self.token, self.ca = saved["token"], shutil.copy(saved["ca"], self.folder)
        self.scheduler.start(self)
        return self

    def add(self, name, command, env=None, host=None):
        self.daemons[name] = Daemon(host or name, command, self.folder, env, name)
        self.daemons[name].start()

    def env_for(self, token):
        return {
            "WATCHBILL_SERVER": ",".join(map(address_of, REPLICAS)),
            "WATCHBILL_TOKEN": token,
            "WATCHBILL_CA": self.ca,
            "WATCHBILL_STATE_DIR": str(self.folder / "client"),
        }

    def configure(self, replica, limit):
        text = f"{self._settings}\n{self.scheduler.config(limit, self._warm)}"
        (self.folder / f"{replica}.toml").write_text(text)

    def until_serving(self, *replicas):
        eventually(lambda: all("Serving on" in self.daemons[r].said() for r in replicas), PATIENCE)

    def client(self, *replicas, **options):
        """It tries the replicas in the order given."""
        servers = [address_of(replica) for replica in replicas or REPLICAS]
        usual = {"token": self.token, "wait_for_service": PATIENCE, "outage_timeout": PATIENCE}
        return self.enter_context(Client(servers, ca=self.ca, **{**usual, **options}))

    def driver(self, *asked):
        """The replica that drives the cluster, once there is one."""
        with self.client(*asked) as client:

            def driving():
                status = client.get_status()
                addresses = {replica.id: replica.address for replica in status.replicas}
                return status.store.healthy and addresses.get(status.clusters[0].replica)

            return {address_of(r): r for r in REPLICAS}[eventually(driving, PATIENCE)]

    def etcdctl(self, *words, members=ETCD):
        """Its answer, or None if it failed."""
        endpoints = ",".join(map(url_of, members))
        program = installed_etcd().with_name("etcdctl")
        done = subprocess.run(
            [program, f"--endpoints={endpoints}", "--write-out=json", *map(str, words)],
            capture_output=True,
            text=True,
            env={},
        )
        if done.returncode:
            return None
        return json.loads(done.stdout) if done.stdout.startswith(("{", "[")) else done.stdout

    def etcd_leader(self, members=ETCD):
        for answer in self.etcdctl("endpoint", "status", members=members) or ():
            status = answer["Status"]
            if status.get("leader") == status["header"]["member_id"]:
                return {url_of(member): member for member in ETCD}[answer["Endpoint"]]
        return None

    def compact(self):
        """Whether etcd dropped all its history."""
        written = self.etcdctl("put", "elsewhere", "x")
        return bool(written and self.etcdctl("compact", written["header"]["revision"]))

    def leases(self):
        return [lease["id"] for lease in (self.etcdctl("lease", "list") or {}).get("leases", ())]

    def end_lease(self, lease):
        return bool(self.etcdctl("lease", "revoke", f"{lease:x}"))

    def logs(self):
        paths = (self.folder / f"{host}.log" for host in self.daemons if host not in ETCD)
        return {path.stem: path.read_text(errors="replace") for path in paths}

    def _replica_command(self, replica):
        # Each begins with another member, so that replicas see etcd's faults differently.
        first = REPLICAS.index(replica)
        endpoints = ",".join(map(url_of, ETCD[first:] + ETCD[:first]))
        return [
            *(sys.executable, "-m", "tests.systems.faults.launcher"),
            *(replica, self.folder, self._sabotage),
            *("serve", f"--listen={address_of(replica)}", f"--etcd={endpoints}"),
            f"--config={self.folder / replica}.toml",
        ]

    def _revive(self):
        for daemon in list(self.daemons.values()):
            daemon.revive()

    def _end_everything(self):
        for daemon in self.daemons.values():
            daemon.kill()
        while pids := self.network.pids():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def _etcd_command(member, data):
    peers = ",".join(f"{name}={url_of(name, 2380)}" for name in ETCD)
    return [
        etcd_program(),
        f"--name={member}",
        f"--data-dir={data / member}",
        f"--listen-client-urls={url_of(member)}",
        f"--advertise-client-urls={url_of(member)}",
        f"--listen-peer-urls={url_of(member, 2380)}",
        f"--initial-advertise-peer-urls={url_of(member, 2380)}",
        f"--initial-cluster={peers}",
        "--pre-vote",
    ]
