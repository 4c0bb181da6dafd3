"""Runs Caddy on a listening socket, and feeds it from a watch of members."""

import asyncio
import contextlib
import json
import socket
import subprocess
from collections.abc import AsyncGenerator, Callable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from watchbill._errors import InternalError
from watchbill._proxy import caddy
from watchbill._proxy.dns import MOST_MEMBERS, MemberRecords
from watchbill._results import MemberState, MemberUpdate
from watchbill._shared import address_space, programs
from watchbill._shared.addresses import Address, parse_address
from watchbill._shared.tasks import first_of

DEFAULT_HOLD = 60.0


class Ready(NamedTuple):
    """The ready members' addresses, sorted. If `stale`, they are the last that were known."""

    addresses: tuple[Address, ...]
    stale: bool


async def serve(
    program: Path,
    listener: socket.socket,
    updates: AsyncGenerator[MemberUpdate, None],
    on_change: Callable[[Ready], None],
    warn: Callable[[str], None],
    hold: float = DEFAULT_HOLD,
) -> None:
    """Proxies a TCP or Unix socket to the ready members, until cancelled or something fails.

    `program` comes from `find_caddy`, and `updates` from `watch_members` for one role.
    """
    records = MemberRecords(warn)

    async def feed() -> None:
        async with contextlib.aclosing(updates):
            async for ready in ready_lists(updates):
                records.update(ready.addresses[:MOST_MEMBERS])
                on_change(ready)

    with contextlib.closing(await asyncio.start_server(records.serve, "127.0.0.1", 0)) as dns:
        resolver = f"tcp/127.0.0.1:{dns.sockets[0].getsockname()[1]}"
        members = caddy.members_by_dns(records.name, resolver)
        config = caddy.config(f"fd/{listener.fileno()}", hold, members, resolver)
        await first_of(feed(), run(program, listener, config))


async def ready_lists(updates: AsyncGenerator[MemberUpdate, None]) -> AsyncGenerator[Ready, None]:
    """Yields the list whenever it differs. A stale one is used only in place of an empty one."""
    known: set[Address] = set()
    last = None
    async for update in updates:
        if update.snapshot:
            known.clear()
        known -= {parse_address(one.address) for one in (*update.removed, *update.members)}
        known |= {parse_address(m.address) for m in update.members if m.state == MemberState.READY}
        kept = last.addresses if last and update.stale else ()
        if (ready := Ready(kept or tuple(sorted(known)), update.stale)) != last:
            yield (last := ready)


async def run(program: Path, listener: socket.socket, config: dict[str, Any]) -> NoReturn:
    """Runs Caddy until cancelled. The config goes by a pipe, where no other account can read it."""
    process = await asyncio.create_subprocess_exec(
        *caddy.allowing_dns(),
        *programs.dying_with_us(program),
        *("run", "--config", "-"),
        # It has nothing to store, and so gets no home.
        env=programs.bare_environment() | {"HOME": "/dev/null"},
        pass_fds=[listener.fileno()],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        _, output = await process.communicate(json.dumps(config).encode())
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    said = output.decode(errors="replace")
    if address_space.is_exhausted(said):
        raise InternalError(f"Caddy cannot run. {address_space.advice()}")
    errors = [line for line in said.splitlines() if line.startswith(("Error:", "panic:", "fatal"))]
    quoted = "".join(f" ({line[:400]})" for line in errors[:1])
    raise InternalError(f"Caddy ended with status {process.returncode}{quoted}; start it again")
