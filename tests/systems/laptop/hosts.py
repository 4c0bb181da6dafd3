"""A laptop that reaches only the login host's sshd, and a second login host behind that one."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support import eventually
from tests.systems.batch import machines
from tests.systems.batch.machines import HOME, ROOT, UID, as_root
from tests.systems.batch.scheduler import PATIENCE
from watchbill._proxy.caddy import find_caddy

FOLDER = ROOT / "ssh"
BIN = Path(sys.executable).parent
LAPTOP_BIN = Path(__file__).parents[3] / ".envs/laptop/bin"
GATE_IP, LAPTOP_IP = "10.89.0.1", "10.89.0.2"
LAPTOP_HOME_IP = "10.90.0.2"
"""Another address of the laptop, to which the login host has no route."""
PASSWORD = "second factor"

_SERVER_CONFIG = """
HostKey {folder}/host
AuthorizedKeysFile {home}/.ssh/key.pub
PidFile none
StrictModes no
UsePAM no
AllowUsers {user}
Subsystem sftp internal-sftp
SetEnv PATH={path} SLURM_CONF={slurm_conf}
Port 22
Port 2201
Port 2202
Match LocalPort 2201
  DisableForwarding yes
Match LocalPort 2202
  AuthenticationMethods publickey,password
"""
# The last three lines are for the user's own sessions, and would break a tunnel.
_CLIENT_CONFIG = """
Host strict
  Port 2201
Host guarded
  Port 2202
Host login strict guarded login.example.edu
  HostName {gate}
Host login2
  HostName {second}
  ProxyJump login
Host *
  IdentityFile ~/.ssh/key
  HostKeyAlias site
  RequestTTY force
  RemoteCommand tmux attach
  LocalForward 8000 localhost:1
"""


def start_ssh(slurm_conf):
    """Call it as root."""
    # The user may not write in the cache that it was installed in.
    (ROOT / "bin/caddy").symlink_to(find_caddy())
    second = machines.add_compute_host(9)
    machines.run_ip(
        "netns add laptop",
        "link add name laptop type veth peer name wifi netns laptop",
        f"address add {GATE_IP}/24 dev laptop",
        "link set laptop up",
    )
    wifi = (f"address add {LAPTOP_IP}/24 dev wifi", "link set wifi up")
    at_home = f"address add {LAPTOP_HOME_IP}/32 dev lo"
    machines.run_ip("link set lo up", at_home, *wifi, network="laptop")
    for folder in (FOLDER, HOME / ".ssh", Path("/run/sshd")):
        folder.mkdir()
    for key in (FOLDER / "host", HOME / ".ssh/key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (HOME / ".ssh/known_hosts").write_text(f"site {(FOLDER / 'host.pub').read_text()}")
    (HOME / ".ssh/config").write_text(_CLIENT_CONFIG.format(gate=GATE_IP, second=second.ip))
    (HOME / ".ssh/config").chmod(0o600)
    for path in (HOME / ".ssh", *(HOME / ".ssh").iterdir()):
        os.chown(path, UID, UID)
    hashed = subprocess.check_output(["openssl", "passwd", "-6", PASSWORD], text=True).strip()
    machines.replace_in_etc("shadow", f"{machines.USER}:{hashed}:::::::\n")
    path = f"{BIN}:{os.environ['PATH']}"
    (config := FOLDER / "config").write_text(
        _SERVER_CONFIG.format(
            user=machines.USER, folder=FOLDER, home=HOME, path=path, slurm_conf=slurm_conf
        )
    )
    sshd = ["/usr/sbin/sshd", "-D", "-f", config, "-E"]
    logs = [FOLDER / "login.log", FOLDER / "login2.log"]
    for log in logs:
        log.touch(0o644)
    subprocess.Popen([*sshd, logs[0]])
    subprocess.Popen(second.command(*sshd, logs[1], calls_itself="login2"))
    eventually(lambda: all(log.read_text().count("listening on 0.0.0.0") == 3 for log in logs))


def logins(how=""):
    """How many times the login host has let the user in."""
    return (FOLDER / "login.log").read_text().count(f"Accepted {how}")


@contextlib.contextmanager
def offline():
    def set_link(state):
        with as_root():
            machines.run_ip(f"link set wifi {state}", network="laptop")

    set_link("down")
    try:
        yield
    finally:
        set_link("up")


class Laptop:
    """Runs the user's commands there. Its home is its own, but for the ssh config."""

    def __init__(self, home):
        # A real one on macOS has a space too.
        self.home = home / "my home"
        self.home.mkdir()
        path = f"{LAPTOP_BIN}:/usr/bin:/bin"
        self.env = {"HOME": str(self.home), "PATH": path, "LANG": "C.UTF-8"}
        # Dask fails on what another account has left in its folder under /tmp.
        self.env["DASK_TEMPORARY_DIRECTORY"] = str(self.home)

    def start(self, *words, env=None, **options):
        user = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]
        command = machines.Machine("laptop", LAPTOP_IP, "laptop").command(*user, *map(str, words))
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with as_root():
            return subprocess.Popen(
                command,
                env=self.env | (env or {}),
                cwd=self.home,
                text=True,
                start_new_session=True,
                **(pipes | options),
            )

    def run(self, *words, status=0, **options):
        """Returns standard output, or standard error if it is to fail."""
        process = self.start(*words, **options)
        output, self.remarks = process.communicate(timeout=PATIENCE)
        assert "Traceback" not in self.remarks, self.remarks
        assert status in (None, process.returncode), output + self.remarks
        return self.remarks if status else output

    def watchbill(self, *words, **options):
        return self.run("watchbill", *words, **options)

    def get(self, url):
        """Returns the body, or "" if the request fails."""
        program = f"""
import contextlib, urllib.request
with contextlib.suppress(OSError):
    print(urllib.request.urlopen({url!r}, timeout=60).read().decode(), end="")
"""
        return self.run("python", "-S", "-c", program)

    def forward(self, *words):
        """Returns the command, once it listens, and its URL."""
        process = self.start("watchbill", "forward", *words)
        line = process.stdout.readline()
        assert line.startswith("Listening on "), process.communicate()
        return process, f"http://{line.split()[-1]}"

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("HOME") == str(self.home):
                    found.append(process)
        return found

    def cut_connection(self):
        with as_root():
            (master,) = (one for one in self.processes() if "-fNT" in one.cmdline())
            master.kill()
