"""An installed Torque: its server, pbs_sched and trqauthd on the login host, and a mom a host."""

import contextlib
import re
import shutil
import subprocess
from pathlib import Path

from tests.systems.batch.machines import LOGIN, as_root
from tests.systems.batch.pbs_family import PbsFamily

_MOM_CONFIG = "$pbsserver {server}\n$usecp *:/ /\n$check_poll_time 5\n$status_update_time 5\n"
_SCHED_CONFIG = "strict_fifo: false all\nhelp_starving_jobs false all\nsort_by: no_sort all\n"
_FOLDERS = (
    *("aux", "job_logs", "server_logs", "sched_logs", "mom_logs", "mom_priv/jobs"),
    "sched_priv/accounting",
    *(f"server_priv/{name}" for name in ("jobs", "arrays", "queues", "accounting", "hostlist")),
    *(f"server_priv/acl_{name}" for name in ("svr", "hosts", "users", "groups")),
    *("server_priv/disallowed_types", "server_priv/credentials"),
    *(f"server_priv/{name}/{digit}" for name in ("jobs", "arrays") for digit in range(10)),
)
_SOCKET = Path("/run/trqauthd-unix")


def _with_bound(source, target):
    """Starts a command that sees `source` at `target`."""
    return "unshare", "-m", "sh", "-c", f'mount --bind {source} {target} && exec "$@"', "-"


class Torque(PbsFamily):
    driver, prefix_variable = "torque", "TORQUE_PREFIX"
    submit_options = ()
    history_settings = ("keep_completed = 0", "keep_completed = 300")
    does_not_apply = PbsFamily.does_not_apply | {
        "test_the_promises_hold_under_random_faults": "its replicas are root, whom qsub refuses",
        "test_commands_that_belong_to_no_cluster_are_no_scheduler": "its home names a server",
    }
    no_room, unknown_licence = "Not enough of the right type of nodes", "Unknown resource"
    queue_settings = """
        resources = { fast = "-l nodes=:fast", licenses = "-l solver={value}" }
    """

    def start(self):
        """The first host has two GPUs."""
        server = f"{LOGIN}:{self.port}"
        self.env = {
            "PBS_DEFAULT": server,
            "PBS_BATCH_SERVICE_PORT": str(self.port),
            "PBS_SCHEDULER_SERVICE_PORT": str(self.port + 1),
            "PBS_MOM_SERVICE_PORT": str(self.port + 2),
            "PBS_MANAGER_SERVICE_PORT": str(self.port + 3),
        }
        home = self._make_home(LOGIN)
        (home / "sched_priv/sched_config").write_text(_SCHED_CONFIG)
        for name in ("resource_group", "dedicated_time", "holidays"):
            (home / "sched_priv" / name).touch()
        self._start_trqauthd()
        self.start_controller("-f", "-t", "create")
        self.add_queue("main")
        self.qmgr(
            "set server default_queue = main, allow_node_submit = true",
            f"set server {self.history_settings[self.has_history]}",
            "set server scheduler_iteration = 2, scheduling = true, mail_domain = never",
            "set queue main resources_default.nodes = 1, resources_default.walltime = 01:00:00",
        )
        # A mom refuses the hosts that were made after it started.
        for one in self.machines:
            ports = f"mom_service_port = {self.port + 2}, mom_manager_port = {self.port + 3}"
            more = ", gpus = 2, properties = 'fast,a100'" if one is self.machines[0] else ""
            self.qmgr(f"create node {one.name} np = 8, {ports}{more}")
        self._start_daemon("sched", ["pbs_sched", "-d", home, "-S", str(self.port + 1)])
        for one in self.machines:
            home = self._make_home(one.name)
            # The login host has several addresses, and a mom would trust only one.
            clients = f"$pbsclient {one.ip.removesuffix('.2')}.1\n"
            (home / "mom_priv/config").write_text(_MOM_CONFIG.format(server=server) + clients)
            with_own = _with_bound(self._start_trqauthd_on(one), _SOCKET)
            self._start_daemon(one.name, one.command(*with_own, "pbs_mom", "-F", "-d", home))
        self._until_hosts_are_free()
        return self

    def start_controller(self, *options):
        self._start_daemon("controller", ["pbs_server", "-F", "-d", self.folder / LOGIN, *options])
        self._until(lambda: LOGIN in self.administer("qstat", "-B", check=False))

    def stop_controller(self):
        """After a TERM it may never finish shutting down."""
        server = self._daemons["controller"]
        with as_root():
            server.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(5)
            server.kill()
            server.wait()

    def on_host(self, host, cpus=1):
        return "-l", f"nodes={host}:ppn={cpus}"

    def _make_home(self, host):
        home = self.folder / host
        for name in _FOLDERS:
            (home / name).mkdir(parents=True, exist_ok=True)
        for name in ("spool", "checkpoint", "undelivered"):
            (home / name).mkdir()
            (home / name).chmod(0o1777)
        (home / "server_name").write_text(f"{self.env['PBS_DEFAULT']}\n")
        (home / "pbs_environment").write_text("PATH=/usr/bin:/bin\n")
        return home

    def _start_trqauthd(self):
        """Its home is compiled in, so the box gets an empty one there."""
        about = self.run("pbs_server", "--about")
        self._home = home = Path(re.search(r"Serverhome: *(\S+)", about)[1])
        home.mkdir(exist_ok=True)
        self.run("mount", "-t", "tmpfs", "-o", "mode=755", "box", home)
        (home / "server_name").write_text(f"{self.env['PBS_DEFAULT']}\n")
        shutil.copy(self.folder / LOGIN / "pbs_environment", home)  # pbs_sched looks only there.
        self._start_daemon("trqauthd", ["trqauthd", "-F", "-n"])

    def _start_trqauthd_on(self, host):
        """Each vouches only for its own host's commands. Returns its socket."""
        (run := self.folder / host.name / "run").mkdir()
        if self._home.is_relative_to("/run"):
            shutil.copytree(self._home, run / self._home.relative_to("/run"))
        command = host.command(*_with_bound(run, "/run"), "trqauthd", "-F", "-n")
        self._start_daemon(f"trqauthd-{host.name}", command)
        self._until((run / _SOCKET.name).exists)
        return run / _SOCKET.name
