"""Debian's Grid Engine: the qmaster on the login host, and one execd a compute host."""

import contextlib
import re
from pathlib import Path
from types import MappingProxyType
from xml.etree import ElementTree

from tests.systems.batch.machines import LOGIN, as_root
from tests.systems.batch.scheduler import Scheduler

_PROGRAMS, _SHARED = Path("/usr/lib/gridengine"), Path("/usr/share/gridengine")
_RULES = {"smp": "$pe_slots", "spread": "$round_robin", "one": "1", "two": "2"}


def _with(text, **settings):
    for key, value in settings.items():
        text, found = re.subn(rf"(?m)^{key}\s(.*\\\n)*.*", f"{key} {value}", text)
        assert found, key
    return text


class GridEngine(Scheduler):
    driver = "gridengine"
    submit_command, list_command, cancel_command = "qsub", "qstat", "qdel"
    job_id_variable = "JOB_ID"
    hold_flag, short_walltime = "-h", "12s"
    no_room, unknown_licence = "is full", 'unknown resource "solver"'
    queue_settings = """
        gpu_resource = "gpu"
        per_host_environments = { 1 = "one", 2 = "two" }
        resources = { fast = "-l fast", licenses = "-l solver={value}" }
    """
    inside_a_job = MappingProxyType(
        dict.fromkeys(
            ("JOB_ID", "NSLOTS", "PE_HOSTFILE", "SGE_TASK_ID", "TMPDIR", "CUDA_VISIBLE_DEVICES"),
            "987654",
        )
    )

    def start(self):
        """The first host has two GPUs."""
        self.env = {
            "SGE_ROOT": str(self.folder),
            "SGE_CELL": "default",
            "SGE_QMASTER_PORT": str(self.port),
            "SGE_EXECD_PORT": str(self.port + 1),
        }
        self._make_cell()
        self.start_controller()
        self._configure()
        for one in self.machines:
            self._start_daemon(one.name, one.command(_PROGRAMS / "sge_execd"), SGE_ND="1")
        self._until(lambda: self.run("qstat", "-f").count("lx-") == len(self.machines))
        self._until(lambda: "-NA-" not in self.run("qstat", "-f"))
        return self

    def start_controller(self):
        self._start_daemon("controller", [_PROGRAMS / "sge_qmaster"], SGE_ND="1")
        self._until(lambda: LOGIN in self.administer("qconf", "-sh", check=False))

    def jobs(self, states="prs"):
        """The name of each job that waits or runs, by its id."""
        listing = ElementTree.fromstring(self.run("qstat", "-xml", "-u", "*", "-s", states))
        return {
            job.findtext("JB_job_number"): job.findtext("JB_name")
            for job in listing.iter("job_list")
        }

    def running(self):
        return set(self.jobs("r"))

    def submit(self, name, *options, script="exec sleep 600"):
        words = ("qsub", "-terse", "-N", name, "-j", "y", "-o", "/dev/null", "-wd", "/", *options)
        return self.run(*words, input=f"{script}\n").strip()

    def occupy(self, host, cpus=8):
        return self.submit("other", "-q", f"main@{host}", "-pe", "smp", cpus)

    def cancel(self, *job_ids):
        self.administer("qdel", *job_ids, check=False)

    @contextlib.contextmanager
    def taking_no_more_jobs(self):
        """Gives the reason that nodes then have, and the scheduler's words. One job must exist."""
        self._set_max_u_jobs(1)
        try:
            yield "waiting_for_quota", "only 1 jobs are allowed per user"
        finally:
            self._set_max_u_jobs(0)

    def _set_max_u_jobs(self, most):
        with as_root():
            path = self.folder / "global"
            path.write_text(_with(path.read_text(), max_u_jobs=most))
            self.run("qconf", "-Mconf", path)

    def rename(self, job_id, name):
        self.run("qalter", "-N", name, job_id)

    def hasten_walltime(self, job_id):
        """It is short enough to wait for."""

    def all_that_is_shown(self, job_id):
        return self.run("qstat", "-j", job_id) + self.run("qstat", "-xml", "-j", job_id)

    def _make_cell(self):
        folder, common = self.folder, self.folder / "default" / "common"
        for path in (common, folder / "spooldb", folder / "qmaster/job_scripts", folder / "execd"):
            path.mkdir(parents=True)
        for name in ("bin", "lib", "utilbin", "util"):
            (folder / name).symlink_to(f"/var/lib/gridengine/{name}")
        (common / "act_qmaster").write_text(f"{LOGIN}\n")

        def default(name):
            return (_SHARED / name).read_text().replace("/var/spool/gridengine", str(folder))

        bootstrap = _with(default("default-bootstrap"), admin_user="none", ignore_fqdn="true")
        (common / "bootstrap").write_text(bootstrap)
        (folder / "global").write_text(
            _with(
                default("default-configuration"),
                min_uid=0,
                min_gid=0,
                mailer="/bin/true",
                load_report_time="00:00:02",
                reporting_params="accounting=true reporting=false flush_time=00:00:01",
                rsh_command="builtin",
                rsh_daemon="builtin",
            )
        )
        self.run(_PROGRAMS / "spoolinit", "berkeleydb", "libspoolb", folder / "spooldb", "init")
        for kind, source in (
            ("configuration", folder / "global"),
            ("complexes", _SHARED / "util/resources/centry"),
            ("usersets", _SHARED / "util/resources/usersets"),
            ("managers", "root"),
        ):
            self.run(_PROGRAMS / "spooldefaults", kind, source)

    def _configure(self):
        names = [one.name for one in self.machines]
        self.run("qconf", "-as", LOGIN)
        self.run("qconf", "-ah", ",".join(names))
        # An execd knows a job's processes by a group id, and these hosts share one process table.
        for number, name in enumerate(names):
            first = self.port + 100 * number
            (self.folder / name).write_text(f"gid_range {first}-{first + 99}\n")
        self.run("qconf", "-Aconf", ",".join(str(self.folder / name) for name in names))
        self._load(
            "-Msconf",
            self.run("qconf", "-ssconf"),
            schedule_interval="0:0:1",
            flush_submit_sec=1,
            flush_finish_sec=1,
            schedd_job_info="true",
            job_load_adjustments="NONE",
        )
        more = "gpu gpu INT <= YES YES 0 0\nfast fast BOOL == YES NO 0 0\n"
        self._load("-Mc", self.run("qconf", "-sc") + more)
        smp = (_SHARED / "util/resources/pe/smp").read_text()
        for name, rule in _RULES.items():
            self._load("-Ap", smp, pe_name=name, allocation_rule=rule)
        self._load(
            "-Aq",
            self.run("qconf", "-sq"),
            qname="main",
            hostlist=" ".join(names),
            slots=8,
            pe_list=" ".join(_RULES),
            load_thresholds="NONE",
            notify="00:00:10",
            h_rt="01:00:00",
            tmpdir=self._scratch(),
        )
        self.run("qconf", "-mattr", "exechost", "complex_values", "gpu=2,fast=true", names[0])

    def _scratch(self):
        (self.folder / "scratch").mkdir()
        (self.folder / "scratch").chmod(0o1777)
        return self.folder / "scratch"

    def _load(self, option, text, **settings):
        (self.folder / "change").write_text(_with(text, **settings))
        self.run("qconf", option, self.folder / "change")
