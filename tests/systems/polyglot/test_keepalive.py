from tests.systems.polyglot.idling import GO_PING, PYTHON_PING

# A server that objects forgives one ping and two strikes, and hangs up at the fourth.
PINGS = 5


def test_idle_watches_that_ping_are_not_dropped_on_either_hop(idling):
    go, python, service = idling.go, idling.python, idling.service

    def have_pinged_enough():
        for output in (go.output, python.output, service.log()):
            assert "too_many_pings" not in output
        return min(go.output.count(GO_PING), python.output.count(PYTHON_PING)) >= PINGS

    go.until(have_pinged_enough)
    assert idling.sockets() == idling.first_sockets
    assert not go.said("retrying")

    with service.client() as client, client.register("idle", "127.0.0.1:9000", state="ready"):
        go.until_it_sees(["127.0.0.1:9000"])
        python.until_it_sees(["127.0.0.1:9000"])
