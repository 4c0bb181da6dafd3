"""The oldest Ray that is supported, whose own default is to have no authentication."""

from tests.systems.batch.user import until
from tests.systems.frameworks.site import ROOT
from tests.systems.ray.head import Head

ONE_NODE = """
cluster_name: oldest
available_node_types:
  solver: {max_workers: 1, resources: {solver: 1}, node_config: {memory: 1GiB}}
"""


def test_the_oldest_ray_computes_with_a_private_token(site):
    with Head(site, "ray-oldest") as head:
        (head.folder / "cluster.yaml").write_text(ONE_NODE)
        head.start("oldest", "cluster.yaml")
        assert (head.folder / ".ray/auth_token").stat().st_mode & 0o077 == 0
        computed = head.run(
            "env", "RAY_AUTH_MODE=token", "python", ROOT / "examples/ray/compute.py"
        )
        assert "add up to 385" in computed.stdout, computed.stderr
        head.process.terminate()
        head.process.wait(120)
        until(lambda: not head.nodes())
        assert {node.reason for node in head.nodes(include_ended=True)} == {"released"}
        assert "Traceback" not in head.log("head")
