"""Real Hadoop daemons on the hosts of the box, and an administrator's view of them."""

import os
import re
import signal
import time
from pathlib import Path

import httpx
import psutil

from tests.systems.batch.machines import UID, USER, as_root
from tests.systems.batch.scheduler import Scheduler
from tests.systems.batch.user import POLL_INTERVAL, until
from tests.systems.yarn import settings

JARS = Path(__file__).parents[3] / ".envs" / f"hadoop-{os.environ.get('HADOOP_VERSION', '3.4.2')}"

_SERVERS = "org.apache.hadoop.yarn.server"
_JAVA_FLAGS = ["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
_AS_USER = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]


class Hadoop(Scheduler):
    """Of its managers only the first is started, and made active."""

    job_id_variable = "WATCHBILL_YARN_JOB_ID"

    def __init__(self, folder, machines, port, *, managers=1, further=None, java_options=""):
        with as_root():
            super().__init__(folder, machines, port)
            os.chown(folder, UID, UID)
        self.urls = [settings.web_address(port, number) for number in range(managers)]
        self.active = 0
        self.http = httpx.Client(params={"user.name": USER}, timeout=60, trust_env=False)
        self.java_home = next(Path("/usr/lib/jvm").glob("java-17-openjdk-*"))
        self.env = {
            "JAVA_HOME": str(self.java_home),
            "JDK_JAVA_OPTIONS": f"--add-opens=java.base/java.lang=ALL-UNNAMED {java_options}",
        }
        self._settings = {
            **settings.COMMON,
            **settings.of_managers(folder, port, managers),
            "yarn.application.classpath": f"$HADOOP_CONF_DIR,{JARS}/*",
            **(further or {}),
        }

    def start(self):
        for host in self.machines:
            self.start_node_manager(host)
        self.start_manager(0)
        if len(self.urls) > 1:
            self.activate(0)
        self.until_hosts_report()
        return self

    def stop(self):
        for name in list(self._daemons):
            self.kill(name)
        self.http.close()

    def config(self, queues="", *, cluster="", main="", urls=None, master_idle=2):
        return f"""
            default_queue = "hpc/main"
            [clusters.hpc]
            driver = "yarn"
            resource_managers = {urls or self.urls}
            classpath = "$HADOOP_CONF_DIR:{JARS}/*"
            poll_interval = {POLL_INTERVAL}
            master_idle = {master_idle}
            {cluster}
            [clusters.hpc.queues.main]
            {main}
            {queues}
        """

    def start_manager(self, number, further=None):
        own = {"yarn.resourcemanager.ha.id": f"rm{number}", **(further or {})}
        self._start(f"rm{number}", own, f"{_SERVERS}.resourcemanager.ResourceManager")
        self._until(lambda: self._answers(self.urls[number]))

    def start_node_manager(self, host):
        own = settings.of_node_manager(self.folder / host.name, host.name, self.port)
        self._start(host.name, own, f"{_SERVERS}.nodemanager.NodeManager", host)

    def kill(self, name, number=signal.SIGKILL):
        daemon = self._daemons.pop(name)
        daemon.send_signal(number)
        daemon.wait()

    def activate(self, number):
        admin = ["org.apache.hadoop.yarn.client.cli.RMAdminCLI", "-transitionToActive"]
        self.run(*self.java(*admin, "--forceactive", f"rm{number}"))
        self.active = number

    def until_hosts_report(self):
        count = len(self.machines)
        self._until(lambda: self.get("metrics")["clusterMetrics"]["activeNodes"] == count)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def java(self, *words, conf="rm0", as_user=False):
        classpath = f"{self.folder / conf}:{JARS}/*"
        program = [*(_AS_USER if as_user else ()), f"{self.java_home}/bin/java"]
        return [*program, *_JAVA_FLAGS, "-cp", classpath, *words]

    def call(self, method, path, **options):
        url = f"{self.urls[self.active]}/ws/v1/cluster/{path}"
        answer = self.http.request(method, url, **options)
        assert answer.is_success, answer.text
        return answer

    def get(self, path, **params):
        return self.call("GET", path, params=params).json()

    def applications(self):
        """Those that have not ended, by id."""
        listed = self.get("apps", states="NEW,NEW_SAVING,SUBMITTED,ACCEPTED,RUNNING")["apps"]
        return {one["id"]: one for one in (listed or {}).get("app", [])}

    def containers(self):
        """The ResourceManager's entry for each container of a job, by the job's id."""
        found = {}
        for application, fields in self.applications().items():
            if fields["state"] == "RUNNING":
                attempt = self.attempts(application)[-1]["appAttemptId"]
                answer = self.get(f"apps/{application}/appattempts/{attempt}/containers")
                listed = (answer.get("containers", answer) or {}).get("container", [])
                for one in listed if isinstance(listed, list) else [listed]:
                    if number := int(one["priority"]):
                        found.setdefault(f"{application}.{number}", []).append(one)
        return found

    def attempts(self, application):
        return self.get(f"apps/{application}/appattempts")["appAttempts"]["appAttempt"]

    def jobs(self):
        """The tag of each job that has been launched, from the script on its host."""
        scripts = {
            job: "".join(map(self._script_of, all)) for job, all in self.containers().items()
        }
        return {job: re.search(r"\S*wb-\S+", text)[0] for job, text in scripts.items() if text}

    def cancel(self, *job_ids):
        containers = self.containers()
        for one in (one for job_id in job_ids for one in containers.get(job_id, ())):
            self.call("POST", f"containers/{one['containerId']}/signal/GRACEFUL_SHUTDOWN")

    def master_process(self, application):
        def is_it(process):
            return "Master" in process.info["cmdline"] and application in process.info["cwd"]

        (process,) = filter(is_it, psutil.process_iter(["cmdline", "cwd"], ad_value=""))
        return process

    def submit_plain(self, command, queue="main", **fields):
        """An application whose master is a plain command, which never reports in."""
        application = self.call("POST", "apps/new-application").json()["application-id"]
        body = {
            "application-id": application,
            "queue": queue,
            "max-app-attempts": 1,
            "am-container-spec": {"commands": {"command": command}},
            "resource": {"memory": 1024, "vCores": 1},
            **fields,
        }
        self.call("POST", "apps", json=body)
        return application

    def kill_application(self, application):
        killed = {"state": "KILLED"}
        until(lambda: self.call("PUT", f"apps/{application}/state", json=killed).status_code == 200)

    def _script_of(self, container):
        pattern = f"*/local/usercache/*/appcache/*/{container['containerId']}/start.sh"
        try:
            return "".join(path.read_text() for path in self.folder.glob(pattern))
        except FileNotFoundError:
            return ""

    def _start(self, name, own, main_class, host=None):
        settings.write(self.folder / name, {**self._settings, **own})
        os.chown(self.folder / name, UID, UID)
        command = self.java(main_class, conf=name, as_user=True)
        self._start_daemon(
            name,
            host.command(*command) if host else command,
            HADOOP_CONF_DIR=str(self.folder / name),
        )

    def _until(self, condition):
        def checked():
            assert all(daemon.poll() is None for daemon in self._daemons.values())
            return condition() or time.sleep(0.1)

        super()._until(checked)

    def _answers(self, url):
        try:
            return self.http.get(f"{url}/ws/v1/cluster/info").status_code in (200, 401)
        except httpx.TransportError:
            return False
