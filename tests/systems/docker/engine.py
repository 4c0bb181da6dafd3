"""A Docker daemon with stand-ins for the base images. It runs only inside the Kubernetes box."""

import json
import re
import subprocess
import sys
from pathlib import Path

from tests.support import eventually
from tests.systems.kubernetes.cluster import ENVS, PATIENCE, require_box
from tests.systems.kubernetes.images import write_image, write_python_image

ROOT, TOOLS = ENVS.parent, ENVS / "docker"
MANUAL = (ROOT / "docs/docker.md").read_text()
STAND_INS = {
    "PYTHON_IMAGE": "localhost/python:3.13",
    "ETCD_IMAGE": "localhost/etcd:3.6",
    # Its stage is not built. This keeps Docker from even looking the real one up.
    "GO_IMAGE": "localhost/etcd:3.6",
}


def examples(heading, language="sh"):
    section = MANUAL.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)


class Engine:
    def __init__(self, folder=Path("/var/lib/engine")):
        require_box()
        self.folder = folder
        (folder / "cli-plugins").mkdir(parents=True)
        (folder / "cli-plugins/docker-compose").symlink_to(TOOLS / "tools/bin/docker-compose")
        self.env = {
            "PATH": f"/usr/sbin:/usr/bin:/sbin:/bin:{Path(sys.executable).parent}",
            "HOME": str(folder),
            "DOCKER_CONFIG": str(folder),
            "DOCKER_HOST": f"unix://{folder}/docker.sock",
            "DOCKER_BUILDKIT": "1",
            "COMPOSE_BAKE": "false",
            **STAND_INS,
        }

    def start(self):
        """The box's end stops it."""
        config = {
            "hosts": [self.env["DOCKER_HOST"]],
            "deprecated-key-path": f"{self.folder}/key.json",
            "exec-opts": ["native.cgroupdriver=cgroupfs"],
            "dns": ["127.0.0.1"],
        }
        (self.folder / "daemon.json").write_text(json.dumps(config))
        # Its containerd would make a folder in the machine's own.
        self.run("mount -t tmpfs box /opt")
        with (self.folder / "dockerd.log").open("wb") as log:
            command = ["dockerd", f"--config-file={self.folder}/daemon.json"]
            daemon = subprocess.Popen(command, env=self.env, stdout=log, stderr=log)
        archives = [self._etcd_stand_in(), self._python_stand_in()]

        def answers():
            assert daemon.poll() is None, (self.folder / "dockerd.log").read_text()
            return "Server" in self.run("docker version || sleep 0.5")

        eventually(answers, PATIENCE)
        # Docker's policy would also stop the packets of the box's pods.
        self.run("iptables --policy FORWARD ACCEPT")
        for archive in archives:
            self.run(f"docker load --quiet --input {archive} && rm {archive}")
        return self

    def run(self, script, **options):
        done = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", script],
            **{"cwd": ROOT, "env": self.env, "input": "", **options},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    def _etcd_stand_in(self):
        def fill(layer):
            for program in (TOOLS / "etcd").glob("etcd*"):
                layer.add(program, f"usr/local/bin/{program.name}")

        return write_image(self.folder / "etcd.tar", STAND_INS["ETCD_IMAGE"], fill)

    def _python_stand_in(self):
        wheels = "/usr/local/lib/python3.13/site-packages/wheels"
        return write_python_image(
            ENVS / "python3.13",
            self.folder / "python.tar",
            STAND_INS["PYTHON_IMAGE"],
            TOOLS / "base",
            ["PIP_NO_INDEX=1", f"PIP_FIND_LINKS={wheels}"],
        )
