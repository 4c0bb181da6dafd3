"""Today's service is started on the state folder of a 0.1.0 that has work under way."""

from tests.support import HTTP_SERVER, SLEEP, fetch
from tests.systems.batch.user import LISTEN, User, config_for, until
from tests.systems.upgrade.releases import NEW, OLD, processes, runner_of

TALKS = ["sh", "-c", "echo started; exec sleep 600"]
# Silent, since a running node's log_tail is stored whenever its runner reconnects.
SERVER = ["sh", "-c", 'exec "$@" >/dev/null 2>&1', "sh", *HTTP_SERVER]


def upgrade(service):
    service.stop()
    service.python = NEW
    service.start()


def everything(service):
    """As the client of 0.1.0 sees it, which leaves out whatever later releases add."""
    program = """if True:
        import watchbill
        with watchbill.Client() as c:
            for one in (*c.list_apps(), *c.list_nodes(include_ended=True), *c.list_node_sets(),
                        *c.list_members("shop").members, *c.list_tokens(), c.get_status().epoch):
                print(one)
    """
    return service.run(OLD, "-c", program).splitlines()


def test_the_state_folder_opens_whole_and_local_runners_are_taken_over(replica):
    service = replica(OLD)
    with service.client(app="shop") as client:
        client.apply_app("shop", workers={"default": {"command": SLEEP, "count": 1}})
        client.wait_app("shop", timeout=60)
        server = client.request_worker(command=SERVER, request_id="server", env={"A": "b"})
        ranks = client.create_node_set("shop", 2, command=SLEEP)
        client.wait_node_set("shop", ranks.id, timeout=60)
        [ended] = client.request_workers("shop", 1, command=["sh", "-c", "echo bye; exit 3"]).nodes
        until(lambda: client.get_node("shop", ended.id).state == "failed")
        token = client.create_token("reader", scope="read").token
        before, running = everything(service), processes(client)
        events, ca = service.json(OLD, "events"), service.ca.read_bytes()

        upgrade(service)

        assert everything(service) == before
        assert service.json(OLD, "events")[: len(events)] == events
        assert service.cli(NEW, "logs", ended.id) == "bye\n"
        assert service.ca.read_bytes() == ca
        with service.client(token=token) as reader:
            assert processes(reader) == running
        again = client.request_worker(command=SERVER, request_id="server", env={"A": "b"})
        assert (again.id, again.pid) == (server.id, server.pid)
        assert not client.apply_app(
            "shop", workers={"default": {"command": SLEEP, "count": 1}}
        ).changed

        said = client.run_command("shop", ranks.id, command=["echo", "{rank}"])
        assert [one.data for one in said] == [b"0\n", b"1\n"]
        client.scale("shop", 2, timeout=60)
        assert processes(client).items() > running.items()
        restarted = client.reconstruct_worker("shop", server.id)
        assert (restarted.address, runner_of(restarted)) == (server.address, OLD)
        assert "Directory listing" in fetch(restarted.address)
        assert client.down("shop").released_count == 5
        until(lambda: all(job.warm for job in client.list_jobs()))


def test_running_and_queued_slurm_jobs_are_taken_over(replica, scheduler):
    service = replica(OLD, config=config_for(scheduler), args=LISTEN)
    with service.client() as client:
        user = User(service, client, scheduler, "hpc")
        running = user.request(TALKS)
        scheduler.administer("scontrol", "update", "PartitionName=main", "State=DOWN")
        try:
            queued, unwanted = map(user.until_queued, user.ask(2, TALKS))
            jobs = set(scheduler.jobs())

            upgrade(service)

            client.release_worker("hpc", unwanted.id)
            until(lambda: set(scheduler.jobs()) == jobs - {unwanted.job_id})
        finally:
            scheduler.administer("scontrol", "update", "PartitionName=main", "State=UP")
        started = user.until(queued, state="ready")
        assert (started.job_id, started.incarnation) == (queued.job_id, 1)
        assert user.until(running, state="ready", incarnation=1).pid == running.pid
        fresh = user.request(TALKS)
        assert [runner_of(node) for node in (running, started, fresh)] == [OLD, OLD, NEW]
        until(lambda: [user.log(node) for node in (running, started)] == ["started\n"] * 2)
        assert not client.list_jobs(unrecorded=True)
        client.down("hpc")
        until(lambda: not scheduler.jobs() and not client.list_jobs())
