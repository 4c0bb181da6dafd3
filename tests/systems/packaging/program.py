"""A user's program, for an environment that has the client alone."""

import asyncio
import sys
import urllib.request

from watchbill import Client, ClusterBackend, NodeFailedError, NodeRole

COMMAND = [sys.executable, "-m", "http.server", "{port}", "--bind", "{host}"]
fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


async def as_a_supervisor():
    async with await ClusterBackend.create(NodeRole.SUPERVISOR, None, "127.0.0.1:8786") as backend:
        await backend.mark_ready()
        async for supervisors in backend.watch_supervisors():
            assert supervisors == ["127.0.0.1:8786"]
            break
        address = await backend.request_worker(worker_cpu=0.5, worker_mem=2**28, timeout=120)
        await backend.reconstruct_worker(address)
        assert fetch(f"http://{address}/").status == 200
        await backend.release_worker(address)


with Client() as client:
    client.apply_app(workers={"default": {"command": COMMAND, "ready": "http:/"}})
    with client.workers(count=2, memory_bytes="256 MiB", walltime="1h30m") as workers:
        nodes = workers.wait(timeout="2m")
        assert b"GET /" in b"".join(chunk.data for chunk in client.stream_logs(nodes[0].id))
    try:
        client.request_worker(command=["sh", "-c", "echo oops; exit 3"], ready="tcp")
    except NodeFailedError as error:
        print(error.node.exit_code, error.node.log_tail.strip())
    asyncio.run(as_a_supervisor())
