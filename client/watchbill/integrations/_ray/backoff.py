"""Remembers why nodes ended or could not start, and when to try again. No I/O happens here."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass
from textwrap import indent

from watchbill._results import Node, NodeState
from watchbill._shared.backoff import backoff_delay

_MOST_LINES = 5


def type_of(node: Node) -> str:
    return node.request_id.rpartition("/")[0]


@dataclass(frozen=True)
class _Failure:
    cause: str
    count: int
    retry_at: float


class NodeFailures:
    """Records failed nodes by node type, for backoff and for `ray status`."""

    def __init__(self) -> None:
        self._failures: dict[str, _Failure] = {}
        self._losses: deque[str] = deque(maxlen=_MOST_LINES)
        self._messages: list[str] = []

    def reason_to_wait(self, node_type: str, now: float) -> str | None:
        failure = self._failures.get(node_type)
        return failure.cause if failure and now < failure.retry_at else None

    def could_not_start(self, node_type: str, cause: str, now: float) -> None:
        """Backs off from a node type. Nodes that fail during one pause count once."""
        if not self.reason_to_wait(node_type, now):
            last = self._failures.get(node_type)
            count = last.count + 1 if last else 1
            pause = backoff_delay(count, first=10, longest=600)
            text = f"{node_type}: cannot start, and is tried again after {pause:g} s. {cause}"
            self._failures[node_type] = _Failure(text, count, now + pause)
            self._messages.append(text)

    def changed(self, before: Node, node: Node, had_joined: bool, now: float) -> None:
        if node.state is NodeState.READY and before.state is not NodeState.READY:
            self._failures.pop(type_of(node), None)
        elif node.state.ended and node.reason not in ("released", "orphaned"):
            cause = f"{node.id} {node.state} ({node.reason}): {node.message}"
            if had_joined:
                self._losses.append(f"{type_of(node)}: {cause}")
                self._messages.append(self._losses[-1])
            else:
                output = indent(node.log_tail.rstrip(), "  ")
                self.could_not_start(type_of(node), f"{cause}\n{output}".rstrip(), now)

    def take_messages(self) -> list[str]:
        messages, self._messages = self._messages, []
        return messages

    def summary(self, nodes: Iterable[Node]) -> list[str]:
        waits = Counter(
            (type_of(node), node.state, node.message)
            for node in nodes
            if node.state is not NodeState.READY
        )
        return [
            *(failure.cause for failure in self._failures.values()),
            *(
                f"{node_type}: {count} {state}. {message}"
                for (node_type, state, message), count in waits.most_common(_MOST_LINES)
            ),
            *self._losses,
        ]
