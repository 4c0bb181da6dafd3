"""One client process, which registers, watches, requests, retries, reconstructs and releases.

python -m tests.systems.faults.traffic NAME FOLDER SEED
"""

import asyncio
import contextlib
import itertools
import math
import os
import random
import sys
from pathlib import Path

import grpc

from tests.systems.faults import app_traffic, commands, set_traffic
from tests.systems.faults.history import History, Recorder
from tests.systems.faults.network import CLIENTS
from watchbill import AsyncClient, Supervisors
from watchbill.v1.cluster_pb2 import WatchSupervisorsRequest
from watchbill.v1.cluster_pb2_grpc import ClusterServiceStub

MEMBERS_APP, NODES_APP, SWEEPS_APP = "members", "nodes", "sweeps"
_REQUESTERS = 2
_PATIENT = {"wait_for_service": math.inf, "outage_timeout": math.inf}
_HASTY = {"wait_for_service": 0, "outage_timeout": 0}


class Traffic:
    def __init__(self, name, folder, seed):
        self._name, self._folder, self._seed = name, folder, seed
        self._random = random.Random(f"{seed}/{name}")
        self._recorder = Recorder(folder, name)
        self._call, self._note = self._recorder.call, self._recorder.note
        self._servers = self._random.sample(os.environ["WATCHBILL_SERVER"].split(","), 3)
        self._token = token = os.environ.pop("WATCHBILL_TOKEN")
        self._client = AsyncClient(self._servers, token=token, **_PATIENT)
        self._twin = AsyncClient(self._servers[::-1], token=token, **_PATIENT)
        self._pinned = [AsyncClient(server, token=token, **_HASTY) for server in self._servers]

    async def run(self):
        await asyncio.gather(
            self._work(),
            self._stay_a_member(pings=False),
            self._stay_a_member(pings=True),
            self._watch_supervisors(),
            self._watch_nodes(),
            self._read_events(),
            *map(self._watch_one_replica, self._servers),
        )

    async def _work(self):
        await asyncio.gather(
            *map(self._request_again_and_again, range(_REQUESTERS)),
            # Each client does one of these, since they take much of the queue.
            self._use_sets() if self._name == CLIENTS[0] else self._use_apps(),
            self._repeat(self._be_a_member, 0.5),
            self._repeat(self._get_supervisors, 0.5),
            self._repeat(self._try_tokens, 3),
        )
        self._note("done")

    @property
    def _is_over(self):
        return (self._folder / "over").exists()

    async def _repeat(self, step, pause):
        while not self._is_over:
            await step()
            await asyncio.sleep(self._random.uniform(0, 2 * pause))

    async def _stay_a_member(self, pings):
        """It must be listed again after every fault. Its next process has another address."""
        address = f"{self._name}-steady-{os.urandom(4).hex()}:1"
        async with self._client.register(MEMBERS_APP, address, state="ready", pings=pings):
            self._note("steady", address=address, pings=pings)
            await asyncio.Event().wait()

    async def _be_a_member(self):
        address = f"{self._name}-{os.urandom(4).hex()}:1"
        pings = self._random.random() < 0.5
        member = self._client.register(MEMBERS_APP, address, reconnect_grace=10, pings=pings)
        async with contextlib.AsyncExitStack() as stack:
            joining = stack.enter_async_context(member)
            if await self._call("join", joining, address=address, pings=pings):
                await self._call("mark_ready", member.mark_ready(), address=address)
                await asyncio.gather(*map(self._get_supervisors, self._pinned))
                await asyncio.sleep(self._random.uniform(0, 2))
                self._note("leave", address=address)

    async def _get_supervisors(self, client=None):
        client = client or self._random.choice(self._pinned)
        await self._call("get_supervisors", client.get_supervisors(MEMBERS_APP))

    async def _watch_supervisors(self):
        watch = self._open_watch(fails_over=True)
        async for supervisors in self._client.watch_supervisors(MEMBERS_APP):
            self._note("list", watch=watch, result=supervisors)

    async def _watch_one_replica(self, server):
        """With a bare stub, since the Python client would hide a replica's repeats."""
        credentials = grpc.ssl_channel_credentials(Path(os.environ["WATCHBILL_CA"]).read_bytes())
        headers = [("authorization", f"Bearer {self._token}")]
        request = WatchSupervisorsRequest(app=MEMBERS_APP)
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        while True:
            async with grpc.aio.secure_channel(server, credentials, options) as channel:
                watch, stub = self._open_watch(fails_over=False), ClusterServiceStub(channel)
                with contextlib.suppress(grpc.RpcError):
                    async for sent in stub.WatchSupervisors(request, metadata=headers, timeout=20):
                        result = Supervisors(
                            addresses=list(sent.addresses), revision=sent.revision, stale=sent.stale
                        )
                        self._note("list", watch=watch, result=result)
            await asyncio.sleep(1)

    def _open_watch(self, fails_over):
        watch = os.urandom(6).hex()
        self._note("watch", watch=watch, fails_over=fails_over)
        return watch

    async def _watch_nodes(self):
        async for update in self._twin.watch_nodes(NODES_APP):
            self._note("nodes", result=update)

    async def _read_events(self):
        """It changes replica every few events. After a crash, it goes on from its last cursor."""
        read = [e for e in History(self._folder).read()("event") if e.who == self._name]
        cursor = read[-1].event.cursor if read else None
        for client in itertools.cycle([self._client, self._twin]):
            events = client.watch_events(NODES_APP, after=cursor)
            async with contextlib.aclosing(events):
                for _ in range(self._random.randint(1, 9)):
                    event = await anext(events)
                    self._note("event", event=event)
                    cursor = event.cursor

    async def _request_again_and_again(self, slot):
        """After a crash, it goes through its unfinished request again, with the same id."""
        name = f"{self._name}-{slot}"
        finished = [e for e in History(self._folder).read()("finished") if e.requester == name]
        for number in itertools.count(len(finished)):
            choices = random.Random(f"{self._seed}/{name}/{number}")
            [kind] = choices.choices(["healthy", "doomed", "unready"], [6, 1, 1])
            if slot == 0 and number % 3 == 0:
                await self._run_a_sweep(f"sweep-{name}-{number}")
            else:
                await self._use_a_worker(f"{kind}-{name}-{number}", choices)
            self._note("finished", requester=name)
            if self._is_over:
                return

    async def _run_a_sweep(self, request_id):
        asked, about = commands.sweep_request(self._folder, request_id), {"request_id": request_id}
        await self._call("sweep", self._client.request_workers(SWEEPS_APP, **asked), **about)
        while True:
            listing = self._client.list_nodes(SWEEPS_APP, include_ended=True, **about)
            nodes = await self._call("get_sweep", listing, **about)
            if all(node.state in ("finished", "failed") for node in nodes or ()):
                return
            await asyncio.sleep(1)

    async def _use_a_worker(self, request_id, choices):
        asked = commands.request(self._folder, request_id)

        async def call(kind, work):
            result = await self._call(kind, work, request_id=request_id)
            reader = self._random.choice(self._pinned)
            found = reader.list_nodes(NODES_APP, request_id=request_id, include_ended=True)
            await self._call("get_nodes", found, request_id=request_id)
            return result

        if choices.random() < 0.5:
            await call("record", self._twin.request_workers(NODES_APP, 1, **asked))
        callers = [self._client, self._twin][: choices.randint(1, 2)]
        node, *_ = await asyncio.gather(
            *(call("request", caller.request_worker(NODES_APP, **asked)) for caller in callers)
        )
        if node:
            await asyncio.sleep(choices.uniform(0, 2))
            if choices.random() < 0.5:
                await call("reconstruct", self._client.reconstruct_worker(NODES_APP, node.id))
                await asyncio.sleep(choices.uniform(0, 1))
        await call("release", self._client.release_worker(NODES_APP, request_id=request_id))

    async def _use_sets(self):
        done = len(History(self._folder).read()("set_finished"))
        uses = [(kind, set_traffic.use_a_set) for kind in set_traffic.KINDS]
        uses.insert(1, ("retried", set_traffic.use_a_retried_node))
        for number in itertools.count(done):
            kind, use = uses[number % len(uses)]
            await use(self._client, self._call, self._folder, f"{kind}-{number}")
            self._note("set_finished")
            # Faults may have taken every set of a short run before its exec.
            if self._is_over and number > 0 and History(self._folder).read()("exec"):
                return

    async def _use_apps(self):
        steps = len(app_traffic.STEPS)
        done = len(History(self._folder).read()("step_finished"))
        for number in itertools.count(done // steps):
            app = f"app{number}"
            watching = asyncio.create_task(self._watch_app(app))
            for step in range(max(done - number * steps, 0), steps):
                await app_traffic.take_step(self._client, self._call, self._folder, app, step)
                self._note("step_finished")
                await asyncio.sleep(self._random.uniform(0, 2))
            watching.cancel()
            if self._is_over:
                return

    async def _watch_app(self, app):
        async for update in self._twin.watch_nodes(app):
            self._note("app_nodes", app=app, result=update)

    async def _try_tokens(self):
        name, tokens = f"t-{os.urandom(6).hex()}", {"no": "", "a made-up": "wb_0"}
        made = []

        async def create():
            made.append(await self._client.create_token(name, "read"))

        await self._call("create_token", create())
        if made:
            await self._call("revoke_token", self._client.revoke_token(name))
            tokens["a revoked"] = made[0].token
        which = self._random.choice(sorted(tokens))
        server = self._random.choice(self._servers)
        async with AsyncClient(server, token=tokens[which] or None, **_HASTY) as stranger:
            await self._call("intrude", stranger.get_supervisors(MEMBERS_APP), token=which)


if __name__ == "__main__":
    asyncio.run(Traffic(sys.argv[1], Path(sys.argv[2]), sys.argv[3]).run())
