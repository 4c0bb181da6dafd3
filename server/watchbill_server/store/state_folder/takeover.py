"""Takes a state folder over from its last owner, which may be only frozen, or of release 0.1.0."""

import asyncio
import contextlib
import filecmp
import logging
import os
import secrets
import shutil
import socket
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from watchbill_server.config import Config
from watchbill_server.errors import StartupError
from watchbill_server.records.records_pb2 import ReplicaRecord
from watchbill_server.store.connect import stored_replicas
from watchbill_server.store.etcd import process as etcd_process
from watchbill_server.store.etcd.binary import choose_etcd
from watchbill_server.store.etcd.client import Connection
from watchbill_server.store.state_folder.ownership import (
    FolderInUseError,
    Owner,
    Ownership,
    last_owner,
)
from watchbill_server.util.files import private_folder

log = logging.getLogger(__name__)

_COPY_ATTEMPTS = 10
_SMALL_QUOTA = 2**26
"""For an etcd that is only read."""


@contextlib.asynccontextmanager
async def own_state_folder(state_dir: Path, config: Config) -> AsyncIterator[Ownership]:
    """Owns the folder for the block: no other etcd has its data open. Or FolderInUseError."""
    folder = private_folder(state_dir / "etcd")
    ownership, last = Ownership(state_dir), last_owner(state_dir)
    try:
        # An owner removes the sockets before it releases the folder, so these are not its own.
        is_unrecorded = (last is None or last.released) and (folder / etcd_process.SOCKET).exists()
        if is_unrecorded:
            await _refuse_unrecorded_owner(ownership, config)
        await ownership.acquire(last, must_copy=is_unrecorded)
        etcd_process.remove_sockets(folder)
        if ownership.owner.must_copy:
            await asyncio.to_thread(_replace_data_with_copy, ownership)
            log.info("Took over the state folder%s.", f" from the service {last}" if last else "")
        yield ownership
    finally:
        ownership.release()


async def _refuse_unrecorded_owner(ownership: Ownership, config: Config) -> None:
    """Raises if a service of release 0.1.0 may be using the folder.

    That release renews nothing and cannot be deposed. Only its data names its host.
    """
    state_dir = ownership.state_dir
    records = await _replicas_in_copy(state_dir / "etcd", config)
    owners = [Owner(one.replica.host, one.replica.pid, one.process_space) for one in records]
    if not ownership.lock():
        raise FolderInUseError(state_dir, owners[-1] if owners else None)
    if owners and owners[-1].host != socket.gethostname():
        advice = (
            "It is of release 0.1.0, so it cannot be told from here whether it still runs. "
            f"If it does not, delete {state_dir / 'etcd' / etcd_process.SOCKET}."
        )
        raise FolderInUseError(state_dir, owners[-1], advice)


async def _replicas_in_copy(folder: Path, config: Config) -> list[ReplicaRecord]:
    settings = config.settings.etcd
    if not (folder / "data").exists():
        return []
    program = choose_etcd(folder / "program.json", None)
    with contextlib.ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=folder, prefix=".")))
        await asyncio.to_thread(_copy, folder / "data", scratch / "data")
        data = etcd_process.open_folder(scratch / "data", cleanup)
        process = etcd_process.EtcdProcess(program, _SMALL_QUOTA, scratch, data)
        cleanup.callback(process.kill)
        if not await process.listens():
            raise StartupError(f"The embedded etcd has exited. {process.why_ended()}")
        connection = Connection([f"unix:{etcd_process.short_socket_path(scratch, cleanup)}"])
        return await stored_replicas(connection, settings.prefix)


def _replace_data_with_copy(ownership: Ownership) -> None:
    """Replaces `data` with a copy, which the last owner's etcd does not have open.

    A crash at any step leaves `data` or `data.copy` whole, and the next owner carries on.
    """
    folder = ownership.state_dir / "etcd"
    data, whole_copy = folder / "data", folder / "data.copy"
    for leftover in folder.glob(".takeover-*"):
        shutil.rmtree(leftover, ignore_errors=True)
    scratch = private_folder(folder / f".takeover-{secrets.token_hex(4)}")

    def move(source: Path, target: Path) -> None:
        if doubt := ownership.doubt():
            raise StartupError(doubt)
        if source.exists():
            source.rename(target)

    try:
        if data.exists():
            _copy(data, scratch / "copy")
            move(whole_copy, scratch / "earlier")
            move(scratch / "copy", whole_copy)
            move(data, scratch / "deposed")
        move(whole_copy, data)
        _sync(folder)
        ownership.note_copied()
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _copy(source: Path, target: Path) -> None:
    """Copies until a second reading agrees, since an etcd may still be writing there."""
    for _ in range(_COPY_ATTEMPTS):
        shutil.rmtree(target, ignore_errors=True)
        private_folder(target)
        names = _files(source)
        with contextlib.suppress(FileNotFoundError):
            for name in names:
                (target / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                shutil.copy(source / name, target / name)
            alike, _, _ = filecmp.cmpfiles(source, target, names, shallow=False)
            if alike == _files(source):
                for path in (target, *target.rglob("*")):
                    _sync(path)
                return
    raise StartupError(f"{source} keeps changing. Stop the etcd that writes there, and try again.")


def _files(data: Path) -> list[str]:
    """Lists the data's files, without those that etcd has only preallocated."""
    paths = (path for path in data.rglob("*") if path.is_file() and path.suffix != ".tmp")
    return sorted(str(path.relative_to(data)) for path in paths)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
