"""Names the files through which clients find the service."""

from collections.abc import Mapping
from pathlib import Path


def client_file(environ: Mapping[str, str]) -> Path:
    """Returns the file that a service on this machine writes."""
    if not (folder := environ.get("WATCHBILL_STATE_DIR", "").strip()):
        import platformdirs

        folder = platformdirs.user_state_dir("watchbill")
    return Path(folder, "client.json").expanduser().absolute()


def tunnel_file(beside: Path) -> Path:
    """Returns the file that `watchbill connect` writes. While it exists, it replaces `beside`."""
    return beside.parent / "tunnel" / beside.name


def is_connected(environ: Mapping[str, str]) -> bool:
    """Whether a client with no arguments goes through the tunnel."""
    has_server = bool(environ.get("WATCHBILL_SERVER", "").strip())
    return not has_server and tunnel_file(client_file(environ)).exists()
