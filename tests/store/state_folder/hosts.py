"""Login nodes that share a state folder and no file locks, without root."""

import os

from tests.services import NO_WARM_SLOTS, patched
from watchbill_server.testing import Service

_TIMERS = {
    "store.state_folder.ownership.RENEW_EVERY": 0.1,
    "store.state_folder.ownership.HELD_FOR": 1.5,
    "store.state_folder.ownership.TAKEN_AFTER": 2.0,
}
_HOSTNAME = 'import os, socket; socket.gethostname = lambda: os.environ["TEST_HOST"]'
# etcd's own locks stay real.
_NO_LOCKS = "import fcntl; fcntl.flock = lambda *_: None"


def service_on(host, folder):
    """Every service made for one folder has the same state folder."""
    env = patched(folder, _TIMERS, serve=_NO_LOCKS, everywhere=_HOSTNAME)
    env |= {"TEST_HOST": host, "WATCHBILL_STATE_DIR": os.fspath(folder / "state")}
    service = Service(folder / host, env=env, config=NO_WARM_SLOTS)
    service.state_dir = folder / "state"
    return service
