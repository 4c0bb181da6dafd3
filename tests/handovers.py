"""Walltimes and a hung worker under real traffic, for any cluster."""

from tests.support import eventually
from tests.traffic import SERVER, Traffic
from watchbill import App, Template

_PATIENCE = 180


def _up(client, app, **options):
    worker = Template(command=SERVER, count=2, ready="/healthz", **options)
    client.up(App(name=app, workers={"default": worker}), timeout=_PATIENCE)
    return client.list_nodes(app)[:2]


def two_servers(client, app, once_up=lambda nodes: None, **options):
    """Both hand over before their walltime and end as finished, and no request fails."""
    old = _up(client, app, **options)

    def ended():
        nodes = [client.get_node(app, node.id) for node in old]
        return all(node.state in ("finished", "failed") for node in nodes) and nodes

    with Traffic(client, app) as traffic:
        once_up(old)
        nodes = eventually(lambda: traffic.wait_for(5) or ended(), _PATIENCE)
        traffic.wait_for(10)
    print(f"{len(traffic.failures)} of {traffic.sent} requests failed")
    assert (traffic.failures, traffic.empty_polls) == ([], 0)
    assert {(node.state, node.message) for node in nodes} == {
        ("finished", "It was replaced, since its walltime is near.")
    }
    assert client.get_app(app).workers["default"].count == 2
