"""`watchbill exec`."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import click

from watchbill._client import Client
from watchbill._results import CommandOutput
from watchbill.cli import options
from watchbill.cli.exits import Misuse
from watchbill.cli.output.ranks import RankLines, name_ranks
from watchbill.cli.output.text import remark, show_json


@click.command(cls=options.NeedsCommand)
@click.argument("set_id", metavar="SET", type=options.NAME, shell_complete=options.complete_sets)
@click.option(
    "--rank",
    "ranks",
    type=options.whole_number(0),
    multiple=True,
    help="Only on this rank. May be repeated.",
)
@options.client_options
def exec(
    set_id: str, command: list[str], ranks: Sequence[int], as_json: bool, server: str | None
) -> None:
    """Run a further command on every rank of a set.

    It gets each rank's placeholders, variables and folder. Each line of output starts with its
    rank. The exit status is 0 only if it was on every rank. Ctrl-C ends the commands.

    With --json, each line is one rank, once it has ended: `rank`, `host`, `data` (all its output,
    as text), `exit_code` and `error`.

    \b
    Example:
      watchbill exec SET_ID -- hostname
      watchbill exec SET_ID --rank 0 -- sh -c 'ps -u "$USER"'
    """
    if not options.is_set_id(set_id):
        raise Misuse(f"{set_id!r} is not a set's id, which starts with s-; see `watchbill ls`")
    words = [options.TEXT(word) for word in command]
    with Client(server) as client:
        size = client.get_node_set(set_id).size
        with client.stream_command(set_id, command=words, ranks=ranks or None) as pieces:
            ends = list(_show_json(pieces) if as_json else _show_lines(pieces, size))
    is_success = all(end.exit_code == 0 for end in ends)
    if not (as_json and is_success):
        remark(_summary(ends))
    if not is_success:
        raise click.exceptions.Exit(1)


def _show_lines(pieces: Iterable[CommandOutput], size: int) -> Iterator[CommandOutput]:
    with RankLines(size) as lines:
        for piece in pieces:
            lines.write(piece.rank, piece.data)
            if _is_last(piece):
                lines.end(piece.rank)
                yield piece


def _show_json(pieces: Iterable[CommandOutput]) -> Iterator[CommandOutput]:
    outputs: defaultdict[int, bytearray] = defaultdict(bytearray)
    for piece in pieces:
        outputs[piece.rank] += piece.data
        if _is_last(piece):
            text = outputs.pop(piece.rank).decode(errors="backslashreplace")
            show_json(dataclasses.asdict(piece) | {"data": text})
            yield piece


def _is_last(piece: CommandOutput) -> bool:
    return piece.exit_code is not None or bool(piece.error)


def _summary(ends: Iterable[CommandOutput]) -> str:
    alike = defaultdict(list)
    for end in sorted(ends, key=lambda end: end.rank):
        alike[end.error or f"exit code {end.exit_code}"].append(end.rank)
    return "\n".join(f"{name_ranks(ranks)}: {outcome}" for outcome, ranks in alike.items())
