import contextlib
import threading

from tests.support import eventually
from watchbill import ClosedError


class Watcher:
    """Keeps every list of supervisors that one watch gives, until its client is closed."""

    def __init__(self, client, app):
        self.lists = []
        self._client = client
        self._thread = threading.Thread(target=self._follow, args=[app], daemon=True)

    def until(self, addresses, stale=False):
        def latest():
            return [(list(one.addresses), one.stale) for one in self.lists[-1:]]

        try:
            eventually(lambda: latest() == [(sorted(addresses), stale)], timeout=60)
        except AssertionError:
            raise AssertionError(f"never {addresses}, stale={stale}: {self.lists}") from None

    def __enter__(self):
        self._thread.start()
        eventually(lambda: self.lists)
        return self

    def __exit__(self, *_):
        self._client.close()
        self._thread.join()

    def _follow(self, app):
        with contextlib.suppress(ClosedError):
            for one in self._client.watch_supervisors(app):
                self.lists.append(one)
