"""Live usage, through a replica that does not hold the runner's stream."""

from tests.services import patched
from tests.support import SLEEP, eventually


def test_any_replica_gives_it_from_the_last_probe_and_writes_nothing(
    own_etcd, own_service, tmp_path
):
    args = ["--etcd", own_etcd().url]
    env = patched(tmp_path, {"api.usage._MOST_ASKED": 0, "runners.probes._INTERVAL": 0.2})
    with own_service(args=args, env=env).client() as near:
        node = near.request_worker("demo", command=SLEEP)
        with own_service(args=args, config="[clusters]").client() as far:
            first = eventually(lambda: far.get_node(node.id, usage=True).measured_at)
            with far.watch_nodes("demo") as updates:
                assert next(updates).nodes == (node,)
                eventually(
                    lambda: (
                        (far.list_nodes(usage=True)[0].measured_at - first).total_seconds() > 0.1
                    )
                )
                far.release_worker(node.id)
                assert next(updates).nodes[0].state in ("stopping", "finished")
