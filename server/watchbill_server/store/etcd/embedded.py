"""Keeps a real etcd running as the replica's child, for as long as it owns the state folder."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import AsyncIterator

from watchbill._shared import address_space
from watchbill._shared.backoff import Backoff
from watchbill._shared.values import format_memory
from watchbill_server.config import Config
from watchbill_server.errors import StartupError
from watchbill_server.store.etcd import process
from watchbill_server.store.etcd.binary import choose_etcd
from watchbill_server.store.etcd.client import Connection
from watchbill_server.store.etcd.process import EtcdProcess
from watchbill_server.store.state_folder.ownership import Ownership
from watchbill_server.util.files import private_folder, why_unwritable
from watchbill_server.util.tasks import first_of, running

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.5
_LONGEST_PAUSE = 16.0
_SETTLED_AFTER = 20.0
"""An etcd that has run for this long has got over whatever ended the last one."""
_ETCDS_DEFAULT_QUOTA = 2 * 2**30


def fitting_quota(wanted: int, limit: int | None) -> int:
    """Returns a space quota for etcd that fits the limit on the address space.

    etcd maps 110% of its quota, rounded up to a power of two or to whole GiB, and 10 GiB for its
    default one. That may take a third of the limit: defragmenting maps the data again, and Go
    reserves room of its own.
    """
    if limit is None:
        return wanted
    share = limit // 3
    mapped = share - share % 2**30 or 1 << (share.bit_length() - 1)
    quota = min(wanted, mapped * 9 // 10)
    return quota - 1 if quota == _ETCDS_DEFAULT_QUOTA else quota


class EmbeddedEtcd:
    def __init__(self, ownership: Ownership, config: Config, cleanup: contextlib.ExitStack) -> None:
        settings = config.settings.etcd
        self._ownership = ownership
        self._folder = ownership.state_dir / "etcd"
        self._configured = settings.program and config.path(settings.program)
        self._record = self._folder / "program.json"
        self._program = choose_etcd(self._record, self._configured)
        self._data = process.open_folder(private_folder(self._folder / "data"), cleanup)
        self.quota = fitting_quota(settings.quota, address_space.limit())
        socket_path = process.short_socket_path(self._folder, cleanup)
        self.connection = Connection(
            [f"unix:{socket_path}"], doubt=ownership.doubt, why_silent=self._why_silent
        )
        self._is_due = self._had_data = False
        self._last_end = ""
        self._backoff = Backoff(1, _LONGEST_PAUSE)
        self._spawn()
        cleanup.callback(self._stop)

    async def until_listening(self) -> None:
        if not await self._process.listens():
            raise StartupError(f"The embedded etcd has exited. {self._process.why_ended()}")

    async def supervise(self) -> None:
        """Keeps etcd running. Raises StartupError once the replica cannot go on."""
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            if reason := self._why_impossible():
                self._process.kill()
                raise StartupError(reason)
            try:
                await self._reconcile()
                continue
            except OSError as error:
                self._last_end = why_unwritable(self._folder, error)
            except StartupError as error:
                self._last_end = str(error)
            log.error("The embedded etcd cannot be kept running. %s", self._last_end)
            await self._back_off()

    async def _reconcile(self) -> None:
        if self._ownership.doubt():
            return
        if self._is_due:
            await self._restart()
        elif not self._process.is_running():
            self._is_due, self._last_end = True, self._process.why_ended()
            log.error(
                "The embedded etcd has exited, and is started again%s. %s",
                f" in {self._backoff.delay:g} s" if self._backoff.failures else "",
                self._last_end,
            )
            await self._back_off()
        elif (self._folder / process.SOCKET).exists():
            if self._last_end and time.monotonic() - self._spawned_at > _SETTLED_AFTER:
                self._last_end = ""
                self._backoff.reset()
            if not self._record.exists():
                await asyncio.to_thread(choose_etcd, self._record, self._program)
        else:
            # An etcd that is shutting down removes its socket too.
            await asyncio.sleep(_LOOK_EVERY)
            if self._process.is_running():
                log.warning("The embedded etcd's socket is missing, so it is started again.")
                self._is_due = True

    async def _back_off(self) -> None:
        await asyncio.sleep(self._backoff.delay)
        self._backoff.fail()

    async def _restart(self) -> None:
        self._process.kill()
        if self._program.exists():
            self._spawn()
            await first_of(self._process.listens(), asyncio.sleep(_SETTLED_AFTER, False))
        else:
            self._program = await asyncio.to_thread(choose_etcd, self._record, self._configured)

    def _spawn(self) -> None:
        self._process = EtcdProcess(self._program, self.quota, self._folder, self._data)
        self._spawned_at = time.monotonic()
        self._is_due = False

    def _has_lost_data(self) -> bool:
        data = self._folder / "data"
        try:
            is_ours = os.path.samestat(data.stat(), os.fstat(self._data))
            is_whole = (data / "member/snap/db").exists() and any(
                name.endswith(".wal") for name in os.listdir(data / "member/wal")
            )
        except FileNotFoundError:
            is_ours, is_whole = data.exists(), False
        except OSError:
            return False  # The file system's own trouble may pass.
        # A new etcd listens before it has made its files.
        self._had_data |= is_whole
        return not is_ours or (self._had_data and not is_whole)

    def _why_impossible(self) -> str:
        if self._ownership.successor:
            return self._ownership.doubt()
        # While in doubt, it may be a successor that has moved the data.
        if (self._ownership.doubt() and self._folder.exists()) or not self._has_lost_data():
            return ""
        return (
            f"The service's data in {self._folder / 'data'} was deleted or moved. Nodes keep "
            "running. Put the data back or restore a backup, then start the service again; "
            "without either it starts empty."
        )

    def _why_silent(self) -> str:
        cause = self._process.shortage() or self._last_end
        return cause or "It is started again if it has exited; see the service's log."

    def _stop(self) -> None:
        if self._ownership.doubt():
            self._process.kill()
        else:
            self._process.stop()
            process.remove_sockets(self._folder)


@contextlib.asynccontextmanager
async def embedded_etcd(ownership: Ownership, config: Config) -> AsyncIterator[EmbeddedEtcd]:
    settings = config.settings.etcd
    if unusable := sorted(settings.model_fields_set & {"ca", "cert", "user"}):
        raise StartupError(
            f"etcd.{unusable[0]} is for an etcd of your own, and none is named. "
            "Set endpoints under [etcd], or give --etcd."
        )
    with contextlib.ExitStack() as cleanup:
        etcd = EmbeddedEtcd(ownership, config, cleanup)
        if etcd.quota < settings.quota - 1:
            log.info(
                "The embedded etcd's quota is lowered to %s, to fit `ulimit -v`.",
                format_memory(etcd.quota // 2**20 * 2**20),
            )
        await etcd.until_listening()
        async with running(etcd.supervise()):
            yield etcd
