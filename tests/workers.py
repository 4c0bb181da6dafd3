"""Commands that leave evidence, and waiting on nodes."""

from tests.support import eventually


def marking(path, *then):
    """A command that notes each of its starts in a file."""
    return ["sh", "-c", 'echo $$ >> "$0"; exec "$@"', str(path), *then]


def starts(path):
    return len(path.read_text().split()) if path.exists() else 0


def in_state(client, node, state):
    return eventually(lambda: (now := client.get_node(node.id)).state == state and now)
