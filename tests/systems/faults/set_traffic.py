"""A client's use of node sets and restarts: each set or node fails once, and starts again."""

import asyncio

from tests.systems.faults import commands

SETS_APP, RETRIED_APP = "sets", "retried"
KINDS = ("reconstructed", "restarted")


async def use_a_set(client, call, folder, request_id):
    """After a crash of the client, it is called again with the same id."""
    about = {"request_id": request_id}
    asked = commands.set_request(folder, request_id)
    made = await call("create_set", client.create_node_set(SETS_APP, 2, **asked), **about)
    while seen := made and await call("get_set", client.get_node_set(made.id), **about):
        leader = seen.nodes[0]
        if all(node.state == "ready" and node.incarnation > 1 for node in seen.nodes):
            run = client.run_command(made.id, command=commands.exec_command(folder))
            await call("exec", _exit_codes(run), **about)
            break
        if seen.state == "complete":
            if leader.incarnation > 1 or "restart_on" in asked:
                break
            again = client.reconstruct_worker(SETS_APP, leader.id, whole_set=True)
            if not await call("reconstruct_set", again, **about):
                break
        await asyncio.sleep(0.3)
    if made:
        await call("free_set", client.free_node_set(made.id), **about)


async def use_a_retried_node(client, call, folder, request_id):
    about = {"request_id": request_id}
    asked = commands.retried_request(folder, request_id)
    made = await call("create_retried", client.request_workers(RETRIED_APP, 1, **asked), **about)
    while seen := made and await call("get_retried", client.get_node(made.nodes[0].id), **about):
        if seen.state in ("finished", "failed") or (seen.state == "ready" and seen.incarnation > 1):
            break
        await asyncio.sleep(0.3)
    await call("free_retried", client.release_worker(RETRIED_APP, request_id=request_id), **about)


async def _exit_codes(run):
    """For a rank that has none, why not."""
    return [output.error or output.exit_code for output in await run]
