"""A real control plane, kubelet and containerd, with one host. It runs only inside `box`.

    cluster = Cluster().start("my-image.tar")
    cluster.kubectl("apply", "--kustomize", folder)

Pods reach the box at HOST_IP, the box reaches pods at their addresses, and in-cluster clients
reach the API. There is no kube-proxy, and no DNS unless it is given a CoreDNS. Nothing can be
pulled. `make install-kubernetes` installs what it needs.
"""

import contextlib
import http.client
import json
import os
import secrets
import ssl
import subprocess
import time
from pathlib import Path

import trustme

from tests.support import eventually
from tests.systems.kubernetes.images import write_image
from watchbill_server.store.etcd.binary import installed_etcd

ENVS = Path(__file__).parents[3] / ".envs"
HOST, HOST_IP, HOST_CPUS = "node1", "10.99.0.1", 6
BUSYBOX = "localhost/busybox:1"
PATIENCE = 120
"""Seconds for anything that must happen. Only a failing test waits that long."""

# The first address of the services' range. With no kube-proxy, the API must really be there.
_API_IP = "10.98.0.1"
_PAUSE = "localhost/pause:1"
_ETCD = "http://127.0.0.1:12379"
_COREFILE = ". {{\nkubernetes cluster.local {{\nkubeconfig {} test\n}}\n}}\n"
_CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
# Root may lack the right to lower an OOM score.
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni" }}
"""


def require_box():
    if not Path("/run/watchbill-kubernetes-box").exists():
        raise RuntimeError(
            "These daemons change their machine. Run the tests by their make target."
        )


class Cluster:
    def __init__(self, folder=Path("/var/lib/cluster"), *, coredns=None):
        require_box()
        self.folder, self._coredns, self._daemons = folder, coredns, {}
        (folder / "cni").mkdir(parents=True)
        self._token = secrets.token_hex()
        self.kubeconfig = self.write_kubeconfig("admin", self._token)
        """An administrator's."""
        self.users_ca = trustme.CA()

    def start(self, *archives):
        """The box's end stops it."""
        for ip in (HOST_IP, _API_IP):
            self._run("ip", "address", "add", f"{ip}/32", "dev", "lo")
        self._start("etcd", installed_etcd(), *self._etcd_flags())
        self._run(
            "openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", "sa.key"
        )
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        self.users_ca.cert_pem.write_to_path(self.folder / "users.crt")
        self._start_containerd(archives)
        self.start_api()
        usual = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        self._start("scheduler", "kube-scheduler", *usual)
        self._start(
            *("controllers", "kube-controller-manager", *usual),
            *("--service-account-private-key-file=sa.key", "--root-ca-file=certs/apiserver.crt"),
            f"--flex-volume-plugin-dir={self.folder}/plugins",
        )
        if self._coredns:
            (self.folder / "Corefile").write_text(_COREFILE.format(self.kubeconfig))
            self._start("dns", self._coredns)
        self._start_kubelet()
        self._until(lambda: self.get("namespaces/default/serviceaccounts"))
        self._until(lambda: any(not node["spec"].get("taints") for node in self.get("nodes")))
        return self

    def import_images(self, *archives):
        """Takes what `docker save` or `podman save` writes."""
        for archive in archives:
            self._run("ctr", "--namespace=k8s.io", "images", "import", Path(archive).absolute())

    def kubectl(self, *words, **options):
        flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/cache"]
        return self._run("kubectl", *flags, *words, **options)

    def get(self, path):
        return self.call("GET", path)["items"]

    def call(self, method, path, body=None):
        """A relative path is under /api/v1. It costs far less than a kubectl."""
        trusted = ssl.create_default_context(cafile=self.folder / "certs/apiserver.crt")
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        with contextlib.closing(http.client.HTTPSConnection(HOST_IP, context=trusted)) as api:
            api.request(method, os.path.join("/api/v1", path), body and json.dumps(body), headers)
            answer = api.getresponse()
            if answer.status >= 300:
                raise OSError(f"{answer.status}: {answer.read()}")
            return answer.read() if path == "/readyz" else json.load(answer)

    def evict(self, namespace, pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        self.call("POST", f"namespaces/{namespace}/pods/{pod}/eviction", eviction)

    def apply(self, *objects):
        listing = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("apply", "--validate=false", "--filename=-", input=json.dumps(listing))

    def pod_addresses(self):
        """Those that the network plugin has handed out."""
        return [path.name for path in Path("/var/lib/cni/networks").glob("*/10.*")]

    def write_kubeconfig(self, name, token, server=f"https://{HOST_IP}", **context):
        cluster = {"server": server, "certificate-authority": f"{self.folder}/certs/apiserver.crt"}
        content = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "c", "user": "u", **context}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"token": token}}],
        }
        return self._write(f"{name}.kubeconfig", content)

    def start_api(self):
        self._start(
            *("api", "kube-apiserver", f"--etcd-servers={_ETCD}", "--cert-dir=certs"),
            *(f"--advertise-address={HOST_IP}", "--secure-port=443"),
            *("--token-auth-file=tokens.csv", "--authorization-mode=RBAC"),
            "--client-ca-file=users.crt",
            *("--service-cluster-ip-range=10.98.0.0/24", "--service-account-issuer=https://test"),
            *("--service-account-key-file=sa.key", "--service-account-signing-key-file=sa.key"),
            "--kubelet-preferred-address-types=InternalIP",
        )
        self._until(lambda: self.call("GET", "/readyz"))

    def kill_api(self):
        self._daemons["api"].kill()
        self._daemons["api"].wait()

    def _etcd_flags(self):
        return [
            *("--data-dir=etcd", "--unsafe-no-fsync", "--listen-peer-urls=http://127.0.0.1:12380"),
            *(f"--listen-client-urls={_ETCD}", f"--advertise-client-urls={_ETCD}"),
        ]

    def _start_containerd(self, archives):
        ipam = {"type": "host-local", "subnet": "10.97.0.0/24"}
        bridge = {"type": "bridge", "bridge": "pods", "isDefaultGateway": True, "ipam": ipam}
        self._write("cni/pods.conflist", {"cniVersion": "0.4.0", "name": "p", "plugins": [bridge]})
        config = self.folder / "containerd.toml"
        config.write_text(_CONTAINERD.format(pause=_PAUSE, folder=self.folder))
        self._start("containerd", "containerd", f"--config={config}")
        self._until(lambda: "Server" in self._run("ctr", "version", check=False))
        pause = write_image(self.folder / "pause.tar", _PAUSE, Entrypoint=["sleep", "2147483647"])
        self.import_images(pause, write_image(self.folder / "busybox.tar", BUSYBOX), *archives)

    def _start_kubelet(self):
        # It insists on these settings of the whole machine, so it is shown files that have them.
        settings = {"vm/overcommit_memory": 1, "kernel/panic": 10, "kernel/panic_on_oops": 1}
        for name, value in settings.items():
            self._run("mount", "--bind", self._write(Path(name).name, value), f"/proc/sys/{name}")
        self._pretend_cpus()
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": HOST_IP,
            "healthzPort": 0,
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "cgroupDriver": "cgroupfs",
            # Those cgroups would be given the pretended CPUs. Containers still have their limits.
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "failCgroupV1": False,
            "oomScoreAdj": 0,
            "makeIPTablesUtilChains": False,
            "resolvConf": "",
            "clusterDNS": [HOST_IP] if self._coredns else [],
            "clusterDomain": "cluster.local",
            "volumePluginDir": f"{self.folder}/plugins",
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "10Mi"},
        }
        self._start(
            *("kubelet", "kubelet", f"--config={self._write('kubelet.json', config)}"),
            *(f"--kubeconfig={self.kubeconfig}", f"--hostname-override={HOST}"),
            f"--node-ip={HOST_IP}",
        )

    def _pretend_cpus(self):
        """So that the same pods fit on every machine."""
        for folder in map(Path, ("/sys/devices/system/node", "/sys/devices/system/cpu")):
            if folder.exists():
                self._run("mount", "-t", "tmpfs", "box", folder)
        for name in ("online", "possible", "present"):
            (folder / name).write_text(f"0-{HOST_CPUS - 1}\n")
        for number in range(HOST_CPUS):
            (topology := folder / f"cpu{number}" / "topology").mkdir(parents=True)
            (topology / "core_id").write_text(f"{number}\n")
            (topology / "physical_package_id").write_text("0\n")

    def _write(self, name, content):
        (self.folder / name).write_text(json.dumps(content))
        return self.folder / name

    def _environment(self):
        return {"PATH": f"{ENVS}/kubernetes/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": self.folder}

    def _run(self, *command, check=True, **options):
        options = {"cwd": self.folder, "env": self._environment(), **options}
        done = subprocess.run(
            list(map(os.fspath, command)), capture_output=True, text=True, **options
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _start(self, name, *command):
        with (self.folder / f"{name}.log").open("ab") as log:
            self._daemons[name] = subprocess.Popen(
                command,
                env=self._environment(),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _until(self, condition):
        def holds():
            assert all(daemon.poll() is None for daemon in self._daemons.values())
            with contextlib.suppress(OSError):
                if condition():
                    return True
            return time.sleep(0.3)

        try:
            eventually(holds, PATIENCE)
        except AssertionError as error:
            logs = (f"{log}:\n{log.read_text()[-1000:]}" for log in self.folder.glob("*.log"))
            raise RuntimeError("\n".join(logs)) from error
