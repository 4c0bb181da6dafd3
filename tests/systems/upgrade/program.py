"""A program written against release 0.1.0, which that release's Python runs. Never update it."""

import sys

import watchbill

SERVER = [sys.executable, "-m", "http.server", "{port}", "--bind", "{host}"]

with watchbill.Client(app="old") as client:
    with client.register("old", "127.0.0.1:9") as member:
        member.mark_ready()
        assert client.get_supervisors("old").addresses == ("127.0.0.1:9",)
        node = client.request_worker(command=SERVER, memory_bytes="1GiB", env={"A": "b"})
        members = client.list_members("old").members
        assert {one.address for one in members} == {"127.0.0.1:9", node.address}
    assert client.reconstruct_worker("old", node.id).incarnation == 2
    assert [one.state for one in client.release_worker("old", node.id)] == ["finished"]

    ranks = client.create_node_set("old", 2, command=["sleep", "600"])
    client.wait_node_set("old", ranks.id, timeout=60)
    said = client.run_command("old", ranks.id, command=["echo", "{rank}"])
    assert [one.data for one in said] == [b"0\n", b"1\n"]
    client.free_node_set("old", ranks.id)

    try:
        client.request_worker(command=["sh", "-c", "echo no licence; exit 3"], ready="tcp")
    except watchbill.NodeFailedError as error:
        print(error.node.reason, error.node.exit_code, error.node.log_tail.strip())
