"""An installed OpenPBS: its daemons and PostgreSQL on the login host, and a mom a host."""

import os
import shutil
from pathlib import Path

from tests.systems.batch.machines import LOGIN, LOGIN_IP
from tests.systems.batch.pbs_family import PbsFamily

_MOM_CONFIG = f"$clienthost {LOGIN}\n$usecp *:/ /\n$min_check_poll 1\n$max_check_poll 2\n"


class Pbs(PbsFamily):
    driver, prefix_variable = "pbs", "PBS_EXEC"
    submit_options = ("-f",)
    history_settings = ("job_history_enable = false", "job_history_enable = true")
    no_room, unknown_licence = "Not enough free nodes", "Unknown resource"
    queue_settings = """
        resources = { fast = "-l select=:fast=true", licenses = "-l solver={value}" }
    """

    def start(self):
        """The first host has two GPUs."""
        self.env = {"PBS_CONF_FILE": self._configure(LOGIN)}
        self._prepare_box()
        self.run(self.prefix / "libexec/pbs_habitat")
        config = self.folder / LOGIN / "sched_priv/sched_config"
        more = '\nresources: "ngpus, fast, gpu_type, '
        config.write_text(config.read_text().replace('\nresources: "', more))
        self._start_daemon("comm", ["pbs_comm", "-N"])
        self._start_daemon("sched", ["pbs_sched", "-N"])
        self.start_controller()
        self.add_queue("main")
        self.qmgr(
            "set server default_queue = main, flatuid = true",
            f"set server {self.history_settings[self.has_history]}",
            "set server scheduler_iteration = 2, scheduling = true",
            "delete queue workq",
            "create resource ngpus type = long, flag = nh",
            "create resource fast type = boolean, flag = h",
            "create resource gpu_type type = string, flag = h",
        )
        for one in self.machines:
            own = {"PBS_CONF_FILE": self._configure(one.name)}
            home = self.folder / one.name
            for name in ("aux", "checkpoint", "mom_logs", "mom_priv/jobs", "mom_priv/hooks/tmp"):
                (home / name).mkdir(parents=True)
            for name in ("spool", "undelivered"):
                (home / name).mkdir()
                (home / name).chmod(0o1777)
            (home / "pbs_environment").write_text("PATH=/usr/bin:/bin\n")
            (home / "mom_priv/config").write_text(_MOM_CONFIG)
            self._start_daemon(one.name, one.command("pbs_mom", "-N"), **own)
            has = ["ncpus = 8", "mem = 16gb"]
            if one is self.machines[0]:
                has += ["ngpus = 2", "fast = true", "gpu_type = a100"]
            amounts = ", ".join(f"resources_available.{amount}" for amount in has)
            self.qmgr(f"create node {one.name} port = {self.port + 2}, {amounts}")
        self._until_hosts_are_free()
        return self

    def start_controller(self):
        self._start_daemon("controller", ["pbs_server", "-N"])
        self._until(lambda: "Active" in self.run("qstat", "-B", check=False))

    def stop_controller(self):
        """A TERM would end the running jobs too."""
        self.administer("qterm", "-t", "quick")
        self._daemons["controller"].wait()

    def on_host(self, host, cpus=1):
        return "-l", f"select=1:ncpus={cpus}:host={host}"

    def _configure(self, host):
        is_login = host == LOGIN
        settings = {
            "SERVER": LOGIN,
            "EXEC": self.prefix,
            "HOME": self.folder / host,
            "SCP": "/bin/false",
            **dict.fromkeys(("START_SERVER", "START_SCHED", "START_COMM"), int(is_login)),
            "START_MOM": int(not is_login),
            "BATCH_SERVICE_PORT": self.port,
            "BATCH_SERVICE_PORT_DIS": self.port,
            "MOM_SERVICE_PORT": self.port + 2,
            "MANAGER_SERVICE_PORT": self.port + 3,
            "DATA_SERVICE_PORT": self.port + 4,
            "LEAF_ROUTERS": f"{LOGIN}:{self.port + 5}",
            "COMM_NAME": f"{LOGIN}:{self.port + 5}",
        }
        # The login host has several addresses, and a mom must use the one that the server does.
        settings["LEAF_NAME" if is_login else "SERVER_HOST_NAME"] = LOGIN_IP
        path = self.folder / f"{host}.conf"
        path.write_text("".join(f"PBS_{name}={value}\n" for name, value in settings.items()))
        return str(path)

    def _prepare_box(self):
        """Clients need a pbs_iff that is setuid, and only the box gets one."""
        if (copy := Path("/run/pbs_iff")).exists():
            return
        shutil.copy(self.prefix / "sbin/pbs_iff", copy)
        copy.chmod(0o4755)
        self.run("mount", "--bind", copy, self.prefix / "sbin/pbs_iff")
        self.run("mount", "-t", "tmpfs", "box", "/var/tmp")
        os.mkdir("/run/postgresql")
        shutil.chown("/run/postgresql", "postgres")
