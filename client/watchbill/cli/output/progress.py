"""Shows on standard error what a command waits for: live on a terminal, else a line a change."""

import sys
import textwrap
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from watchbill._results import Node, NodeState
from watchbill.cli.output.nodes import detail
from watchbill.cli.output.text import STATE_COLOURS, printable, remark, remarking

if TYPE_CHECKING:
    from rich.live import Live

_LIVE_NODES = 8
_COUNT_EVERY = 5.0
_OUTAGE = "The service is out of reach, or out of touch with its store; waiting for it to return."


class Progress:
    def __init__(self, headline: str) -> None:
        self._headline = headline
        self._live: Live | None = None
        self._lines: dict[str, str] = {}
        self._warnings: set[str] = set()
        self._is_outage = False
        self._counted, self._count_at = "", 0.0

    def __enter__(self) -> "Progress":
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live
            from rich.spinner import Spinner
            from rich.text import Text

            console = Console(stderr=True)
            if console.is_interactive:
                name = "line" if console.options.ascii_only else "dots"
                self._spinner = Spinner(name, Text(self._headline))
                self._live = Live(
                    self._spinner, console=console, transient=True, redirect_stdout=False
                )
                with remarking():
                    self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            with remarking():
                self._live.stop()

    def update(self, waiting: Sequence[Node], done: Sequence[Node] = ()) -> None:
        for node in (*waiting, *done):
            self._warn(node)
        if self._live:
            self._draw(self._live, waiting, len(waiting) + len(done))
            return
        # A node that was never waited for appears only in the command's result.
        for node in (*waiting, *(node for node in done if node.id in self._lines)):
            self._remark_on(node)

    def count(self, waiting: Sequence[Node], done: Sequence[Node]) -> None:
        """Like `update`, for many nodes: without a terminal it prints only how many are done."""
        if self._live:
            self._draw(self._live, waiting, len(waiting) + len(done))
        elif waiting and time.monotonic() >= self._count_at:
            failed = sum(node.state is NodeState.FAILED for node in done)
            line = f"{len(done)} of {len(waiting) + len(done)} done, of which {failed} failed."
            if all(node.state is NodeState.PENDING for node in waiting):
                line += f" {printable(detail(waiting[0]), keep='')}{_further_lines(waiting[0])}"
            if line != self._counted:
                self._counted, self._count_at = line, time.monotonic() + _COUNT_EVERY
                remark(line)

    def mention(self, ended: Sequence[Node]) -> None:
        """Prints a line for each ended node. On a terminal, only failed nodes get one."""
        for node in ended:
            if node.state is NodeState.FAILED or not self._live:
                self._remark_on(node)

    def note_outage(self, is_outage: bool) -> None:
        if is_outage != self._is_outage:
            self._is_outage = is_outage
            remark(_OUTAGE if is_outage else "The service is back.")

    def _remark_on(self, node: Node) -> None:
        line = printable(": ".join(filter(None, [node.id, node.state, detail(node)])), keep="")
        line += _further_lines(node)
        if line != self._lines.get(node.id):
            self._lines[node.id] = line
            remark(line)

    def _warn(self, node: Node) -> None:
        for warning in node.warnings:
            if warning not in self._warnings:
                self._warnings.add(warning)
                remark(f"Warning: {warning}")

    def _draw(self, live: "Live", waiting: Sequence[Node], total: int) -> None:
        from rich.console import Group
        from rich.text import Text

        count = f" ({total - len(waiting)} of {total} done)" if total > 1 else ""
        self._spinner.update(text=Text(self._headline + count))
        lines = [
            Text.assemble(
                f"  {printable(node.id)}  ",
                (node.state.value, STATE_COLOURS.get(node.state, "")),
                f"  {printable(detail(node), keep='')}",
            )
            for node in waiting[:_LIVE_NODES]
        ]
        if len(waiting) > _LIVE_NODES:
            lines.append(Text(f"  and {len(waiting) - _LIVE_NODES} more"))
        if further := next(filter(None, map(_further_lines, waiting[:_LIVE_NODES])), ""):
            lines.append(Text(further.removeprefix("\n")))
        live.update(Group(self._spinner, *lines))


def _further_lines(node: Node) -> str:
    """Returns what `detail` leaves out of a wait's message, such as the log of a failed host."""
    rest = "" if node.state.ended else node.message.partition("\n")[2]
    return rest and "\n" + textwrap.indent(printable(rest), "    ")
