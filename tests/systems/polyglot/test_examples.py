"""Each example by itself, on a service that stays up."""

import pytest

from tests.support import is_running
from tests.systems.polyglot.programs import LANGUAGES

pytestmark = pytest.mark.parametrize("language", LANGUAGES)


def test_it_does_the_whole_job_and_says_goodbye(language, service, client, app, examples):
    token = client.create_token(app, "launch", app=app).token
    example = examples.start(language, service, app, WATCHBILL_TOKEN=token)

    example.until_it_sees([example.address])
    assert example.until_said("expected error") == "NODE_NOT_FOUND"
    released = example.until_said("released")
    [node] = client.list_nodes(app, include_ended=True)
    assert example.said("worker") == [f"{node.id} answered 200"]
    assert (released, node.state, node.reason) == (node.id, "finished", "released")
    assert '/ HTTP/1.1" 200' in node.log_tail
    assert not is_running(node.pid)

    example.interrupt()
    # Without the goodbye, its reconnect_grace would keep it listed.
    assert not client.get_supervisors(app).addresses
    assert not example.said("failed")
    # What Node.js 20 only warns of, such as an IP address for a TLS name, later ones refuse.
    assert "DeprecationWarning" not in example.output


def test_it_stops_when_displaced(language, service, client, app, examples):
    example = examples.start(language, service, app)
    example.until_said("session")
    with client.register(app, example.address, state="ready", labels={"by": "python"}):
        assert example.wait() == 1
        assert example.until_said("failed").startswith("DISPLACED")
        supervisors = client.list_members(app, role="supervisor").members
        assert [member.labels for member in supervisors] == [{"by": "python"}]
    assert not client.list_nodes(app)


def test_it_stops_and_says_why_when_its_token_is_wrong(language, service, app, examples):
    example = examples.start(language, service, app, WATCHBILL_TOKEN="wrong")
    assert example.wait() == 1
    assert example.until_said("failed").startswith("TOKEN_INVALID")
