"""`watchbill logs`."""

import asyncio
import codecs
import sys
from collections.abc import Callable, Sequence

import click

from watchbill._async_client import AsyncClient
from watchbill._client import Client
from watchbill._results import LogChunk, Node
from watchbill.cli import options
from watchbill.cli.output.ranks import RankLines
from watchbill.cli.output.text import counted, printable, remark, show_json


@click.command()
@options.id_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the node or set ends.")
@click.option(
    "--tail",
    type=click.IntRange(0, 2**31 - 1),
    metavar="N",
    help="Start at the last N lines, for a set of each rank.",
)
@options.app_option
@options.client_options
def logs(
    name: str, follow: bool, tail: int | None, app: str | None, as_json: bool, server: str | None
) -> None:
    """Print a node's or a set's standard output and error.

    A pipe or a file gets the very bytes. On a terminal, control characters are spelled out. For a
    set, each line starts with its rank.

    With --json, each line is a piece of output: its `offset` in bytes, its `data` as text, and for
    a set its `rank`.

    \b
    Example:
      watchbill logs NODE_ID -f --tail 20
    """
    with Client(server) as client:
        nodes = options.find_nodes(client, app, name)
        if options.is_set_id(name):
            asyncio.run(_show_ranks(server, nodes, follow, tail, as_json))
            return
        write = _noting_gaps(_json_writer() if as_json else _plain_writer(), tail)
        with client.stream_logs(nodes[0].app, nodes[0].id, follow=follow, tail=tail) as chunks:
            for chunk in chunks:
                write(chunk)


async def _show_ranks(
    server: str | None, nodes: Sequence[Node], follow: bool, tail: int | None, as_json: bool
) -> None:
    async def show_rank(node: Node) -> None:
        write = _noting_gaps(
            _json_writer(rank=node.rank)
            if as_json
            else lambda chunk: lines.write(node.rank, chunk.data),
            tail,
            f" of rank {node.rank}",
        )
        async for chunk in client.stream_logs(node.app, node.id, follow=follow, tail=tail):
            write(chunk)
        lines.end(node.rank)

    async with AsyncClient(server) as client:
        with RankLines(len(nodes)) as lines:
            if follow:
                await asyncio.gather(*map(show_rank, nodes))
            else:
                for node in nodes:
                    await show_rank(node)


_Writer = Callable[[LogChunk], None]


def _noting_gaps(write: _Writer, tail: int | None, whose: str = "") -> _Writer:
    offset = 0 if tail is None else None

    def write_after_gap(chunk: LogChunk) -> None:
        nonlocal offset
        if offset is not None and chunk.offset > offset:
            remark(f"[{counted(chunk.offset - offset, 'byte')}{whose} no longer kept]")
        offset = chunk.offset + len(chunk.data)
        write(chunk)

    return write_after_gap


def _json_writer(**fields: int) -> _Writer:
    decode = _decoder()
    return lambda chunk: show_json({"data": decode(chunk.data), "offset": chunk.offset, **fields})


def _plain_writer() -> _Writer:
    if not sys.stdout.isatty():
        return lambda chunk: click.echo(chunk.data, nl=False)
    decode = _decoder()
    return lambda chunk: print(printable(decode(chunk.data), keep="\n\t\r"), end="", flush=True)


def _decoder() -> Callable[[bytes], str]:
    return codecs.getincrementaldecoder("utf-8")(errors="backslashreplace").decode
