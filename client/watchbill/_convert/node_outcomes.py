"""Tells whether an ended node succeeded, and turns one that did not into an error."""

from watchbill._errors import NodeFailedError
from watchbill._results import Node, NodeState


def has_succeeded(node: Node) -> bool:
    """Returns whether the node's command exited with 0 by itself."""
    return node.state is NodeState.FINISHED and node.reason == "exited"


def node_failed_error(subject: str, node: Node) -> NodeFailedError:
    """Returns an error that starts with `subject`, and gives the node's reason and log tail."""
    message = f"{subject} {node.state} ({node.reason}): {node.message}"
    if node.log_tail:
        message += f"\nThe end of its output:\n{node.log_tail.rstrip()}"
    reason = "NODE_FAILED" if node.state is NodeState.FAILED else "NODE_RELEASED"
    error = NodeFailedError(message, reason=reason, node_id=node.id)
    error.node = node
    return error
