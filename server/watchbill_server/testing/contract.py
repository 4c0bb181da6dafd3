"""The tests that every driver must pass, on its real scheduler."""

import dataclasses
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import psutil
import pytest

from watchbill import Client, Job, Node, NodeFailedError, NodeSet, NodeState
from watchbill_server.drivers import Handle, RefusedError
from watchbill_server.testing.harness import DriverHarness, SchedulerJobs, new_prefix
from watchbill_server.testing.service import Service

# Commands need only a POSIX shell, since the scheduler's hosts may differ from this one.
_STAY = "exec sleep 600"
_KILL_OWN_RUNNER = "kill -9 $(sed -n 's/^PPid://p' /proc/$PPID/status)"


class DriverContract:
    """Subclass it as `TestSomething`, and override the fixtures `config` and `scheduler_jobs`.

    The cluster must have room for three ranks of one CPU at once. The service is given a warm slot.
    """

    patience: ClassVar[float] = 90.0
    """Seconds that any one wait may take."""

    @pytest.fixture(scope="class")
    @classmethod
    def config(cls) -> str:
        """The text of a server config with one cluster. Its default or first queue is used."""
        raise NotImplementedError("Override the class-scoped fixture `config`.")

    @pytest.fixture
    def scheduler_jobs(self) -> SchedulerJobs:
        """Lists the scheduler's queued and running jobs without the driver: a line each, with
        the job's tag and whatever else other users could see of it."""
        raise NotImplementedError("Override the fixture `scheduler_jobs`.")

    @pytest.fixture(scope="class")
    @classmethod
    def service_options(cls) -> dict[str, Any]:
        """Further arguments of Service, such as an address that the cluster's hosts can reach."""
        return {}

    @pytest.fixture
    def bench(
        self, config: str, scheduler_jobs: SchedulerJobs, tmp_path: Path
    ) -> Iterator[DriverHarness]:
        bench = DriverHarness(config, tmp_path, scheduler_jobs, self.patience)
        yield bench
        bench.close()

    @pytest.fixture(scope="class")
    @classmethod
    def contract_service(
        cls, config: str, service_options: dict[str, Any], tmp_path_factory: pytest.TempPathFactory
    ) -> Iterator[Service]:
        folder = tmp_path_factory.mktemp("contract")
        with Service(
            folder, config=_with_a_warm_slot(config, folder), **service_options
        ) as service:
            yield service
            assert "Traceback" not in service.log(), service.log()

    @pytest.fixture
    def user(self, contract_service: Service, bench: DriverHarness) -> Iterator["_User"]:
        """A client with an app of its own. Afterwards the app is deleted, and no job may stay."""
        with contract_service.client() as client:
            user = _User(client, bench, self.patience)
            yield user
            client.delete_app(user.app)
            user.until_no_job()

    def test_a_job_is_listed_from_its_submit_until_it_is_cancelled(
        self, bench: DriverHarness
    ) -> None:
        driver, job = bench.driver(), bench.job()
        assert bench.run(driver.observe([])) == []
        handle = bench.submit(driver, job)
        assert handle.tag == job.tag
        assert bench.live(driver)[job.tag].handle.job_id == handle.job_id != ""
        assert bench.until_running(driver, handle).handle.job_id == handle.job_id
        assert bench.simulated or bench.listed(job.tag)
        bench.cancel_until_ended(driver, handle)
        bench.until_unlisted(job.tag)
        bench.run(driver.cancel(handle))
        assert bench.live(driver, handle) == {}

    def test_another_replica_finds_a_job_by_its_tag_alone(self, bench: DriverHarness) -> None:
        _needs_processes(bench)
        handle, other = bench.submit(bench.driver(), bench.job()), bench.driver()
        found = bench.live(other)[handle.tag].handle
        assert found.job_id == handle.job_id
        bench.cancel_until_ended(other, found)
        bench.until_unlisted(handle.tag)

    @pytest.mark.parametrize("has_detail", [True, False])
    def test_another_replica_can_use_a_stored_handle(
        self, bench: DriverHarness, has_detail: bool
    ) -> None:
        handle, other = bench.submit(bench.driver(), bench.job()), bench.driver()
        stored = handle if has_detail else Handle(handle.tag, handle.job_id)
        assert bench.live(other, stored).keys() == {handle.tag}
        bench.cancel_until_ended(other, stored)
        bench.until_unlisted(handle.tag)

    def test_a_machine_that_can_submit_lacks_no_prerequisite(self, bench: DriverHarness) -> None:
        assert not bench.driver().missing_prerequisite()

    def test_jobs_with_another_prefix_are_not_seen(self, bench: DriverHarness) -> None:
        # It holds our prefix, but does not start with it.
        theirs = f"x{bench.prefix}"
        bystander = bench.submit(bench.driver(theirs), bench.job(theirs))
        assert bench.run(bench.driver().observe([])) == []
        assert bench.run(bench.driver(new_prefix()).observe([bystander])) == []

    def test_cancelling_spares_a_job_with_another_tag(self, bench: DriverHarness) -> None:
        driver = bench.driver()
        spared, control = bench.submit(driver, bench.job()), bench.submit(driver, bench.job())
        bench.until_running(driver, spared)
        # As when the scheduler has given an ended job's id to a new one.
        stale = dataclasses.replace(spared, tag=bench.job().tag)
        bench.cancel_until_ended(driver, stale)
        bench.cancel_until_ended(bench.driver(), stale)
        # By the time that a later cancel has worked, a wrong one would have too.
        bench.cancel_until_ended(driver, control)
        bench.until_unlisted(control.tag)
        assert bench.live(driver, spared).keys() == {spared.tag}
        assert bench.simulated or bench.listed(spared.tag)

    def test_a_job_ends_with_its_runner(self, bench: DriverHarness) -> None:
        _needs_processes(bench)
        driver = bench.driver()
        handle = bench.submit(driver, bench.job(ticket="////"))
        bench.until(lambda: not bench.live(driver, handle), "the job has ended")
        assert all(seen.exit_code in (None, 2) for seen in bench.run(driver.observe([handle])))
        bench.until_unlisted(handle.tag)

    def test_hosts_are_sane(self, bench: DriverHarness) -> None:
        driver = bench.driver()
        hosts = bench.run(driver.hosts())
        assert len({host.name for host in hosts if host.name}) == len(hosts)
        assert any(h.available and h.total_cpu >= 1 and bench.queue in h.queues for h in hosts)
        for host in hosts:
            assert host.queues
            assert set(host.queues) <= driver.site.queues.keys()
            assert 0 <= host.free_cpu <= host.total_cpu
            assert 0 <= host.free_memory_bytes <= host.total_memory_bytes
            assert 0 <= host.free_gpus <= host.total_gpus
        assert bench.run(driver.queue_limits()).keys() <= driver.site.queues.keys()

    def test_a_dry_run_submits_nothing_and_shows_no_ticket(self, bench: DriverHarness) -> None:
        driver, job = bench.driver(), bench.job(size=2)
        rendering = driver.render(job)
        assert job.ticket not in " ".join([*rendering.command, rendering.script])
        bench.run(driver.verify(job))
        assert (bench.live(driver), bench.listed(job.tag)) == ({}, [])

    @pytest.mark.parametrize(
        ("field", "value"),
        [
            ("gpus", 1),
            ("image", "another:1"),
            ("account", "physics"),
            ("qos", "high"),
            ("resources", {"licence": "1"}),
        ],
    )
    def test_a_need_is_passed_on_or_refused_by_name(
        self, bench: DriverHarness, field: str, value: Any
    ) -> None:
        _needs_processes(bench)
        driver, plain = bench.driver(), bench.job()
        try:
            rendering = driver.render(dataclasses.replace(plain, **{field: value}))
        except RefusedError as refusal:
            assert field in str(refusal)
        else:
            assert rendering != driver.render(plain)

    def test_a_wish_for_hosts_keeps_no_job_from_running(self, bench: DriverHarness) -> None:
        driver = bench.driver()
        job = bench.job(preferred_hosts=("no-such-host",))
        bench.until_running(driver, bench.submit(driver, job))

    def test_the_ticket_shows_in_no_listing(self, bench: DriverHarness) -> None:
        driver, job = bench.driver(), bench.job()
        seen = bench.until_running(driver, bench.submit(driver, job))
        processes = [process.info for process in psutil.process_iter(["cmdline", "environ"])]
        for listing in [seen, *bench.listed(job.tag), *processes]:
            is_shown = job.ticket in str(listing)
            assert not is_shown, f"The ticket shows in {str(listing)[:200]}"

    def test_a_node_is_requested_reconstructed_and_released(self, user: "_User") -> None:
        client, text = user.client, 'it\'s "$(this)"\n#SBATCH `too`'
        first = user.request(["sh", "-c", f'printf "%s" "$0"; {_STAY}', text])
        assert (first.state, first.queue) == (NodeState.READY, user.bench.queue_path)
        assert first.host
        user.until_logged(first, text)
        second = client.reconstruct_worker(user.app, first.id)
        assert (second.state, second.id) == (NodeState.READY, first.id)
        assert second.incarnation == first.incarnation + 1
        user.until_logged(first, text * 2)
        client.release_worker(user.app, first.id)
        assert user.until_ended(first).state is NodeState.FINISHED
        user.until_no_job()

    def test_a_failure_gives_its_exit_code_and_log(self, user: "_User") -> None:
        _needs_processes(user.bench)
        with pytest.raises(NodeFailedError) as failure:
            user.request(["sh", "-c", "echo no licence >&2; exit 3"], ready="tcp")
        node = failure.value.node
        assert node
        assert (node.reason, node.exit_code) == ("exited_before_ready", 3)
        assert "no licence" in node.log_tail
        user.until_no_job()

    def test_a_node_outlives_the_service(self, user: "_User", contract_service: Service) -> None:
        before = user.request(["sh", "-c", f"printf once; {_STAY}"])
        user.until_logged(before, "once")
        contract_service.kill()
        contract_service.start()
        # Once another job has run, the new driver has been at work.
        user.request(["sh", "-c", _STAY])
        after = user.client.get_node(user.app, before.id)
        assert (after.state, after.job_id) == (NodeState.READY, before.job_id)
        assert (after.pid, after.incarnation) == (before.pid, before.incarnation)
        user.client.release_worker(user.app, before.id)
        assert user.until_ended(before).state is NodeState.FINISHED

    def test_a_warm_slot_takes_a_node_and_ends_with_the_service(
        self, user: "_User", contract_service: Service
    ) -> None:
        bench, client = user.bench, user.client

        def ready_slots() -> list[str]:
            bench.until(lambda: client.get_queue(bench.queue_path).warm_slots, "a slot is ready")
            return [job.job_id for job in client.list_jobs() if job.warm]

        slots = ready_slots()
        node = user.request(["sh", "-c", f"printf warm; {_STAY}"])
        assert node.job_id in slots
        user.until_logged(node, "warm")
        assert node.job_id not in ready_slots()
        client.delete_app(user.app)
        contract_service.stop()
        try:
            for prefix in user.prefixes:
                bench.until_unlisted(prefix)
        finally:
            contract_service.start()

    def test_a_node_set_is_one_job_whose_ranks_know_their_leader(self, user: "_User") -> None:
        says = "printf '{rank} of {size} meet at {leader_host}:{leader_port}'"
        made = user.create_node_set(3, ["sh", "-c", f"{says}; {_STAY} # {{address}}"])
        nodes = user.client.wait_node_set(user.app, made.id, timeout=self.patience).nodes
        (job,) = user.jobs()
        assert [(node.rank, node.job_id) for node in nodes] == [(n, job.job_id) for n in range(3)]
        for node in nodes:
            user.until_logged(node, f"{node.rank} of 3 meet at {nodes[0].address}")
        if not user.bench.simulated:
            ran = user.client.run_command(user.app, made.id, command=["sh", "-c", "exit {rank}"])
            assert [(one.rank, one.exit_code) for one in ran] == [(n, n) for n in range(3)]
        user.client.free_node_set(user.app, made.id)
        assert {user.until_ended(node).state for node in nodes} == {NodeState.FINISHED}
        user.until_no_job()

    def test_a_killed_runner_ends_its_whole_set(self, user: "_User") -> None:
        _needs_processes(user.bench)
        script = f"[ {{rank}} = 0 ] || {_KILL_OWN_RUNNER}; {_STAY}"
        nodes = user.create_node_set(2, ["sh", "-c", script]).nodes
        assert [user.until_ended(node).state for node in nodes] == [NodeState.FAILED] * 2
        user.until_no_job()


class _User:
    """Uses the service, in an app of its own."""

    def __init__(self, client: Client, bench: DriverHarness, timeout: float) -> None:
        self.client, self.bench = client, bench
        self._options: dict[str, Any] = {"queue": bench.queue_path, "timeout": timeout}
        # As awkward as a name may be.
        self.app = f"0_Contract.{secrets.token_hex(26)}"
        self.prefixes = {f"wb-{cluster.id}-" for cluster in client.list_clusters()}

    def request(self, command: list[str], ready: str = "started") -> Node:
        node = self.client.request_worker(self.app, command=command, ready=ready, **self._options)
        assert self.bench.simulated or any(map(self.bench.listed, self.prefixes))
        return node

    def create_node_set(self, size: int, command: list[str]) -> NodeSet:
        return self.client.create_node_set(
            self.app, size, command=command, ready="started", **self._options
        )

    def until_logged(self, node: Node, text: str) -> None:
        def has_it() -> bool:
            chunks = self.client.stream_logs(self.app, node.id)
            return text.encode() in b"".join(chunk.data for chunk in chunks)

        if not self.bench.simulated:
            self.bench.until(has_it, f"{node.id} has logged {text!r}")

    def until_ended(self, node: Node) -> Node:
        def ended() -> Node | None:
            seen = self.client.get_node(self.app, node.id)
            return seen if seen.state in (NodeState.FINISHED, NodeState.FAILED) else None

        return self.bench.until(ended, f"{node.id} has ended")

    def jobs(self) -> list[Job]:
        return [job for job in self.client.list_jobs() if not job.warm]

    def until_no_job(self) -> None:
        """Waits until the records and the scheduler have no job but warm slots."""

        def only_slots_are_listed() -> bool:
            lines = [line for prefix in self.prefixes for line in self.bench.listed(prefix)]
            slots = [job.id for job in self.client.list_jobs() if job.warm]
            return all(any(tag in line for tag in slots) for line in lines)

        self.bench.until(lambda: not self.jobs(), "no job is on record")
        self.bench.until(only_slots_are_listed, "the scheduler has none of the service's jobs")


def _with_a_warm_slot(config: str, folder: Path) -> str:
    bench = DriverHarness(config, folder, list, 0)
    bench.close()
    header = "[clusters.{}.queues.{}]".format(*bench.queue_path.split("/"))
    return (config if header in config else f"{config}\n{header}").replace(
        header, f"{header}\nwarm = 1"
    )


def _needs_processes(bench: DriverHarness) -> None:
    if bench.simulated:
        pytest.skip("A simulated job has no processes, and exists only in its driver.")
