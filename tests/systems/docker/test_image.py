from tests.systems.batch.user import until
from tests.systems.docker.engine import examples


def test_alone_it_becomes_healthy_and_runs_workers_without_root(engine):
    engine.run("docker run --detach --name alone watchbill")
    try:
        health = "docker inspect --format '{{.State.Status}} {{.State.Health.Status}}' alone"
        until(lambda: engine.run(health) != "running starting\n")
        assert engine.run(health) == "running healthy\n", engine.run("docker logs alone 2>&1")
        engine.run("docker exec alone watchbill request demo -- sh -c 'id -u >/tmp/uid'")
        assert engine.run("docker exec alone cat /tmp/uid") == "10001\n"
        assert engine.run("docker stop alone >/dev/null; docker wait alone") == "0\n"
    finally:
        engine.run("docker rm --force alone")


def test_with_no_replica_the_health_check_fails(engine):
    said = engine.run("! docker run --rm --network none watchbill watchbill-health 2>&1")
    assert "has not started" in said


def test_it_is_a_base_for_workers(engine):
    engine.run("docker build --tag worker -", input=examples("The image", "dockerfile")[0])
    assert (
        engine.run("docker run --rm --network none worker python3 /usr/local/work.py") == "hello\n"
    )
