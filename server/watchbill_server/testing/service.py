"""Runs `watchbill serve` as a child process."""

import contextlib
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import DEVNULL, Popen
from typing import IO, TYPE_CHECKING, Any

import watchbill

if TYPE_CHECKING:
    from watchbill import AsyncClient, Client

# The first start may have to download etcd.
_START_TIMEOUT = 660
_STOP_TIMEOUT = 30
_MARK = "WATCHBILL_TEST_SERVICE"


class Service:
    """A real service on a free loopback port, with its own etcd unless `args` name one.

    `folder` holds its files; the default is a temporary one, which is removed on closing. `config`
    is the text of a config file, `args` are further arguments of `watchbill serve`, and `env` are
    further variables for it. Your own `WATCHBILL_*` variables are left out. As a context manager it
    starts on entry. On exit it ends, and so do the nodes that it started.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        config: str = "",
        args: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._temporary = folder is None
        self._folder = Path(folder or tempfile.mkdtemp(prefix="watchbill-")).absolute()
        self._process: Popen[bytes] | None = None
        self.config = config
        """The text of its config file. A change applies at the next start."""
        self.args = list(args)
        """Its further arguments. A change applies at the next start."""
        self.state_dir = self._folder / "state"
        """Its state folder."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("WATCHBILL_")}
        self.env = {**inherited, "WATCHBILL_STATE_DIR": str(self.state_dir), **(env or {})}
        """An environment in which any watchbill client finds this service."""

    @property
    def address(self) -> str:
        """Where it listens, as host:port."""
        return str(self._client_file()["server"])

    @property
    def http(self) -> str:
        """The URL of its HTTP side, with no slash at the end."""
        return str(self._client_file()["http"])

    @property
    def token(self) -> str:
        """An admin token."""
        return str(self._client_file()["token"])

    @property
    def ca(self) -> Path | None:
        """The path of its CA's certificate, or None if it uses no TLS."""
        ca = self._client_file()["ca"]
        return Path(ca) if ca else None

    @property
    def pid(self) -> int:
        """The id of its process, while it runs."""
        if self._process is None:
            raise RuntimeError("The service is not running. Call start() first.")
        return self._process.pid

    def client(self, **options: Any) -> "Client":
        """Returns a new Client with an admin token. `options` are a Client's arguments."""
        return watchbill.Client(**{**self._connection(), **options})

    def async_client(self, **options: Any) -> "AsyncClient":
        """The same as an AsyncClient."""
        return watchbill.AsyncClient(**{**self._connection(), **options})

    def log(self) -> str:
        """Returns all that the service has logged."""
        return (self._folder / "serve.log").read_text(errors="replace")

    def start(self) -> "Service":
        """Returns once it is serving. After a stop, it comes back with its data and its port.

        Raises RuntimeError, with what the service wrote, if it does not start.
        """
        if self._process:
            raise RuntimeError("The service is already running. Call stop() or kill() first.")
        self._folder.mkdir(parents=True, exist_ok=True)
        config = self._folder / "config.toml"
        config.write_text(self.config)
        ports = ["--listen=127.0.0.1:0", "--http=127.0.0.1:0"]
        args = ["serve", *ports, f"--config={config}", *self.args]
        with (self._folder / "serve.log").open("ab") as log:
            earlier = log.tell()
            self._process = self._spawn(args, {**self.env, _MARK: str(self._folder)}, log)
        deadline = time.monotonic() + _START_TIMEOUT
        while b"Serving on" not in (self._folder / "serve.log").read_bytes()[earlier:]:
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                output = (self._folder / "serve.log").read_bytes()[earlier:]
                raise RuntimeError(f"The service did not start.\n{output.decode(errors='replace')}")
            time.sleep(0.02)
        return self

    def stop(self) -> None:
        """Stops it cleanly. Its nodes keep running."""
        self._end(signal.SIGTERM)

    def kill(self) -> None:
        """Ends it as a crash would. Its nodes keep running."""
        self._end(signal.SIGKILL)

    def close(self) -> None:
        """Stops it and every process that descends from it, its nodes included."""
        try:
            self.stop()
        finally:
            self._end_descendants()
            if self._temporary:
                shutil.rmtree(self._folder, ignore_errors=True)

    def __enter__(self) -> "Service":
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    def _spawn(self, args: list[str], env: dict[str, str], log: IO[bytes]) -> Popen[bytes]:
        return Popen(
            [sys.executable, "-m", "watchbill", *args],
            env=env,
            cwd=self._folder,
            stdin=DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

    def _end(self, number: signal.Signals) -> None:
        process, self._process = self._process, None
        if process:
            process.send_signal(number)
            process.send_signal(signal.SIGCONT)
            try:
                process.wait(_STOP_TIMEOUT)
            finally:
                process.kill()
                process.wait()

    def _end_descendants(self) -> None:
        """Ends every process that has inherited `_MARK`, since runners outlive their parent."""
        import psutil

        for number in (signal.SIGTERM, signal.SIGKILL):
            marked = [
                process
                for process in psutil.process_iter(["environ"])
                if (process.info["environ"] or {}).get(_MARK) == str(self._folder)
            ]
            if not marked:
                return
            for process in marked:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
                    process.resume()
            psutil.wait_procs(marked, timeout=5)

    def _connection(self) -> dict[str, Any]:
        insecure = self._client_file()["insecure"]
        return {"server": self.address, "token": self.token, "ca": self.ca, "insecure": insecure}

    def _client_file(self) -> dict[str, Any]:
        return dict(json.loads((self.state_dir / "client.json").read_text()))
