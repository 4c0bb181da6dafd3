"""A real Jobmon server, and workflows that run against it."""

import contextlib
import json
import sqlite3
import uuid
from pathlib import Path
from types import SimpleNamespace

from tests.systems.batch.scheduler import PATIENCE
from tests.systems.batch.user import until
from tests.systems.frameworks.site import ROOT, running

EXAMPLE = ROOT / "examples" / "jobmon"
PYTHON = ROOT / ".envs" / "jobmon" / "bin" / "python"


@contextlib.contextmanager
def jobmon_server(service, folder, queues):
    with running([PYTHON, EXAMPLE / "server.py", folder], folder / "server.log") as process:
        url = folder / "url"
        until(lambda: process.poll() is not None or (url.exists() and url.read_text()))
        jobmon = Jobmon(service, folder, url.read_text())
        for queue in queues:
            jobmon.sql(
                "INSERT INTO queue (name, cluster_id, parameters) "
                "SELECT ?, id, '{}' FROM cluster WHERE name = 'watchbill'",
                queue,
            )
        yield jobmon


class Jobmon:
    def __init__(self, service, folder, url):
        self.service, self.folder, self.url = service, folder, url

    def sql(self, statement, *values):
        path = self.folder / "jobmon.db"
        with contextlib.closing(sqlite3.connect(path, timeout=PATIENCE)) as database, database:
            database.row_factory = sqlite3.Row
            return [SimpleNamespace(**row) for row in database.execute(statement, values)]

    @contextlib.contextmanager
    def workflow(self, tasks, *, queue="local:default", fail_fast=False, env=None):
        """It has an app and a folder of its own."""
        app = f"app-{uuid.uuid4().hex[:8]}"
        (folder := self.folder / app).mkdir()
        plan = {"name": app, "queue": queue, "tasks": tasks, "fail_fast": fail_fast}
        (folder / "plan.json").write_text(json.dumps(plan))
        env = {
            **self.service.env,
            "WATCHBILL_APP": app,
            "JOBMON__HTTP__SERVICE_URL": self.url,
            "JOBMON__HTTP__ROUTE_PREFIX": "/api/v2",
            "JOBMON__OTLP__HTTP_ENABLED": "false",
            "JOBMON__HEARTBEAT__WORKFLOW_RUN_INTERVAL": "1",
            **(env or {}),
        }
        command = [PYTHON, Path(__file__).with_name("program.py"), "plan.json"]
        with (
            self.service.client() as client,
            running(command, folder / "output", env=env) as process,
        ):
            try:
                yield Workflow(self, client, app, folder, process)
            finally:
                client.delete_app(app)


class Workflow:
    def __init__(self, jobmon, client, app, folder, process):
        self.jobmon, self.client, self.app = jobmon, client, app
        self.folder, self.process = folder, process

    def output(self):
        return (self.folder / "output").read_text()

    def until(self, condition):
        def is_met():
            assert self.process.poll() is None, self.output()
            return condition()

        return until(is_met)

    def result(self):
        """Jobmon's letter for how it ended."""
        assert self.process.wait(3 * PATIENCE) == 0, self.output()
        return self.output().partition("The workflow ended as ")[2].strip()

    def attempts(self, name):
        """Jobmon's record of each instance of the tasks whose names start so."""
        return self.jobmon.sql(
            """SELECT i.*, (SELECT group_concat(description) FROM task_instance_error_log
                            WHERE task_instance_id = i.id) AS error
               FROM task_instance i JOIN task t ON t.id = task_id
               JOIN workflow w ON w.id = t.workflow_id
               WHERE w.name = ? AND t.name LIKE ? ORDER BY i.id""",
            self.app,
            f"{name}%",
        )

    def statuses(self, name):
        return "".join(attempt.status for attempt in self.attempts(name))

    def nodes(self, name):
        return [self.client.get_node(self.app, each.distributor_id) for each in self.attempts(name)]

    def live_nodes(self):
        return self.client.list_nodes(self.app)
