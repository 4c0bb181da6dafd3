"""Login nodes that share a state folder and no file locks, without root."""

import os

from watchbill_server.testing import Service

# Python runs this before anything else. etcd's own locks stay real.
_SITE = """
import fcntl, os, socket, sys
socket.gethostname = lambda: os.environ["TEST_HOST"]
if "serve" in sys.orig_argv:
    from watchbill_server.store.state_folder import ownership
    fcntl.flock = lambda *_: None
    ownership.RENEW_EVERY, ownership.HELD_FOR, ownership.TAKEN_AFTER = 0.1, 1.5, 2.0
"""


def service_on(host, folder, **options):
    """Every service made for one folder has the same state folder."""
    site = folder / "site"
    site.mkdir(exist_ok=True)
    (site / "sitecustomize.py").write_text(_SITE)
    env = {
        "TEST_HOST": host,
        "PYTHONPATH": os.fspath(site),
        "WATCHBILL_STATE_DIR": os.fspath(folder / "state"),
    }
    service = Service(folder / host, env=env, **options)
    service.state_dir = folder / "state"
    return service
