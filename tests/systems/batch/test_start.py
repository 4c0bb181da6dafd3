"""`watchbill start` on a login node, with no config."""

import contextlib

from tests.support import HTTP_SERVER, fetch, run_cli
from tests.systems.batch.pbs_family import PbsFamily
from tests.systems.batch.scheduler import PATIENCE
from tests.systems.batch.user import until
from watchbill_server.testing import Service


@contextlib.contextmanager
def account(folder, env):
    """Closing it ends the processes that have this variable."""
    env = {**env, "WATCHBILL_TEST_SERVICE": str(folder)}
    with contextlib.closing(Service(folder, env=env)) as home:
        yield home


@contextlib.contextmanager
def new_partition(scheduler, name, folder):
    if scheduler.driver == "slurm":
        scheduler.administer("scontrol", "create", f"PartitionName={name}", "Nodes=ALL")
        removal = ("scontrol", "delete", f"PartitionName={name}")
    elif isinstance(scheduler, PbsFamily):
        scheduler.add_queue(name)
        if scheduler.driver == "torque":  # It deletes no queue that has an ended job.
            scheduler.qmgr(f"set queue {name} keep_completed = 0")
        removal = ("qmgr", "-c", f"delete queue {name}")
    else:
        text = scheduler.run("qconf", "-sq", "main").replace(" main\n", f" {name}\n", 1)
        (file := folder / "queue").write_text(text)
        scheduler.administer("qconf", "-Aq", file)
        removal = ("qconf", "-dq", name)
    try:
        yield
    finally:
        if jobs := scheduler.jobs():
            scheduler.cancel(*jobs)
        until(lambda: not scheduler.jobs())
        scheduler.administer(*removal)


def test_from_no_config_to_workers_and_on_to_an_edited_one(scheduler, tmp_path):
    name = scheduler.driver
    default = f"{name}/{'default' if name == 'gridengine' else 'main'}"
    with account(tmp_path, scheduler.env) as home:
        started = run_cli(home, "start")
        assert f"{default} (the default)" in started.stdout
        assert started.stderr == ""
        with home.client() as client:
            assert [cluster.name for cluster in client.list_clusters()] == [name]
            first = client.request_worker("demo", command=HTTP_SERVER, timeout=PATIENCE)
            assert first.queue == default
            with new_partition(scheduler, "late", tmp_path):
                late = client.request_worker(
                    "demo", command=HTTP_SERVER, queue="late", timeout=PATIENCE
                )
                config = tmp_path / "watchbill.toml"
                config.write_text(run_cli(home, "start", "--print-config").stdout)
                assert f"[clusters.{name}.queues.late]" in config.read_text()
                assert "Restarting" in run_cli(home, "start", "--config", config).stdout
                for node in (first, late):
                    assert client.get_node(node.id).state == "ready"
                    assert fetch(node.address)
                assert not client.get_status().warnings
                assert "leaves 2 nodes" in run_cli(home, "stop").stdout
                assert len(scheduler.jobs()) == 2
        config.write_text(f'[clusters.a]\ndriver = "{name}"\ndiscover_queues = true')
        assert "3 of 3 take jobs" in run_cli(home, "doctor", "--config", config).stdout
        assert "Traceback" not in (home.state_dir / "service.log").read_text()


def test_commands_that_belong_to_no_cluster_are_no_scheduler(scheduler, tmp_path):
    with account(tmp_path, {}) as home:
        assert 'driver = "local"' in run_cli(home, "start", "--print-config").stdout
        refused = run_cli(home, "start", "--scheduler", scheduler.driver, check=False)
        assert (refused.returncode, "does not answer" in refused.stderr) == (1, True)
