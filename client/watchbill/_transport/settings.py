"""Finds the service: by arguments, else variables, else the client.json of connect or serve."""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from watchbill._convert import arguments
from watchbill._errors import ConfigurationError, InvalidArgumentError, UnavailableError
from watchbill._shared.addresses import Address, parse_address
from watchbill._shared.client_files import client_file, is_connected, tunnel_file
from watchbill._shared.schedulers import how_to_start

_LARGEST_FILE = 2**20
OVERRIDES = ("SERVER", "TOKEN", "TOKEN_FILE", "CA", "INSECURE")
"""The WATCHBILL_ variables that outrank a client.json."""
_YES_OR_NO = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


@dataclass(frozen=True)
class Tunnel:
    """What `watchbill connect` set up."""

    destination: str
    local_ends: Mapping[Address, Address]
    """What to dial here for each address on the cluster."""


@dataclass(frozen=True)
class Settings:
    """Holds what a connection needs. `ca` is None where public roots apply, or TLS is off."""

    servers: tuple[Address, ...]
    token: str = field(repr=False)
    ca: bytes | None = field(repr=False)
    ca_path: str
    insecure: bool
    host: str = ""
    """Where the first of the servers was started, if `client.json` says so."""
    tunnel: Tunnel | None = None


@dataclass(frozen=True)
class Choices:
    """Holds the settings from arguments and variables. None leaves one to `client_file`."""

    servers: tuple[Address, ...] | None
    token: str | None = field(repr=False)
    token_file: str | None
    ca_path: str | None
    insecure: bool | None
    client_file: Path

    @property
    def uses_tunnel(self) -> bool:
        return not self.servers and tunnel_file(self.client_file).exists()

    @property
    def is_remote(self) -> bool:
        """Whether this machine's folders and variables would mean nothing to a node."""
        return sys.platform != "linux" or self.uses_tunnel


def read_choices(
    server: object, token: object, ca: object, insecure: bool | None, environ: Mapping[str, str]
) -> Choices:
    def choose(argument: str, parse: Any, value: object) -> Any:
        if value is not None:
            return arguments.checked(argument, parse, value)
        variable = f"WATCHBILL_{argument.upper()}"
        return arguments.optional(variable, parse, environ.get(variable, "").strip())

    choices = Choices(
        servers=choose("server", _parse_servers, server),
        token=choose("token", _parse_token, token),
        token_file=choose("token_file", arguments.path, None),
        ca_path=choose("ca", arguments.path, ca),
        insecure=choose("insecure", _parse_switch, False if ca and insecure is None else insecure),
        client_file=client_file(environ),
    )
    if ca and insecure:
        raise InvalidArgumentError("ca has no use with insecure=True; give only one of them")
    return choices


def load_settings(choices: Choices) -> Settings:
    """Completes the choices from client.json, the token file and the CA file."""
    token = choices.token
    if token is None and choices.token_file:
        token = _read_token(choices.token_file)
    security_is_chosen = choices.insecure or choices.ca_path is not None
    is_complete = choices.servers and token is not None and security_is_chosen
    path = tunnel_file(choices.client_file) if choices.uses_tunnel else choices.client_file
    saved = None if is_complete else _read_client_file(path)
    servers = choices.servers or (saved.servers if saved else None)
    if not servers:
        raise UnavailableError(
            f"no service is configured: WATCHBILL_SERVER is not set and {choices.client_file} "
            f"does not exist; start one with {how_to_start()}, or set WATCHBILL_SERVER, "
            "WATCHBILL_TOKEN and WATCHBILL_CA",
            reason="NOT_CONFIGURED",
        )
    insecure, ca_path = bool(choices.insecure), choices.ca_path or ""
    host = ""
    if saved:
        is_saved_service = all(_is_among(server, saved.servers) for server in servers)
        if _is_among(servers[0], saved.servers[:1]):
            host = saved.host
        if choices.insecure is None and choices.ca_path is None and is_saved_service:
            insecure = saved.insecure
        if choices.ca_path is None:
            ca_path = saved.ca_path
        # The saved token goes only to the service that issued it: one at a saved address, or one
        # that the saved CA has signed. It is never sent less safely than the file says.
        has_saved_ca = not insecure and _is_same_file(ca_path, saved.ca_path)
        if token is None and (has_saved_ca or (is_saved_service and insecure <= saved.insecure)):
            token = saved.token
    ca = _read_ca(ca_path) if ca_path and not insecure else None
    tunnel = saved.tunnel if saved else None
    return Settings(servers, token or "", ca, ca_path, insecure, host, tunnel)


def choices_for(server: str | None) -> Choices:
    """Returns the choices of a client that is given at most a server."""
    return read_choices(server, None, None, None, os.environ)


def saved_service(environ: Mapping[str, str]) -> dict[str, Any]:
    """Returns the arguments for a client of the state folder's service, whatever variables say.

    With no such variable there are none, so that the client follows a service that moves.
    """
    is_overridden = any(environ.get(f"WATCHBILL_{name}") for name in OVERRIDES)
    if is_connected(environ):
        return {}
    if not (is_overridden and (saved := _read_client_file(client_file(environ)))):
        return {}
    return {
        "server": [str(server) for server in saved.servers],
        "token": saved.token,
        "ca": saved.ca_path or None,
        "insecure": saved.insecure,
    }


def _parse_servers(value: object) -> tuple[Address, ...]:
    entries = value if isinstance(value, list | tuple) else arguments.text(value).split(",")
    servers = [parse_address(entry) for entry in map(arguments.trimmed, entries) if entry]
    if not servers:
        raise ValueError("it names no address; write host:port, such as 127.0.0.1:7400")
    return tuple(dict.fromkeys(servers))


def _parse_token(value: object) -> str:
    token = arguments.text(value).lstrip("\ufeff").strip()
    if not re.fullmatch(r"[!-~]{0,4096}", token):
        raise ValueError("this is not a token, which is one word of ASCII; copy it again")
    return token


def _parse_switch(value: object) -> bool:
    if (switch := _YES_OR_NO.get(str(value).lower())) is None:
        raise ValueError(f"{value!r} is neither on nor off; write 1 or 0")
    return switch


def _parse_tunnel(value: Any) -> Tunnel:
    try:
        ends = {parse_address(at): Address("127.0.0.1", int(p)) for at, p in value["ports"].items()}
        return Tunnel(str(value["destination"]), ends)
    except (LookupError, TypeError, AttributeError):
        raise ValueError("it is not what `watchbill connect` writes") from None


def _is_among(server: Address, known: Iterable[Address]) -> bool:
    return any(
        server == other or (server.port == other.port and server.is_loopback and other.is_loopback)
        for other in known
    )


def _is_same_file(first: str, second: str) -> bool:
    try:
        return bool(first and second) and _read_file(first) == _read_file(second)
    except OSError:
        return False


def _read_file(path: str | Path) -> bytes:
    with open(os.path.expanduser(path), "rb") as file:
        return file.read(_LARGEST_FILE)


def _cause(error: Exception) -> str:
    if isinstance(error, UnicodeError):
        return "it is not UTF-8 text"
    return str(error.strerror if isinstance(error, OSError) else error)


def _read_token(path: str) -> str:
    try:
        if token := _parse_token(_read_file(path).decode("utf-8-sig")):
            return token
        raise ValueError("it is empty")
    except (OSError, ValueError) as error:
        raise ConfigurationError(
            f"cannot read the token in {path}: {_cause(error)}; "
            "set WATCHBILL_TOKEN_FILE to a file that holds only the token",
            reason="TOKEN_UNREADABLE",
        ) from None


def _read_ca(path: str) -> bytes:
    import ssl

    try:
        pem = _read_file(path).decode("utf-8-sig")
        # Bundles carry comments in any script, and the ssl module takes only ASCII.
        ascii_pem = pem.encode("ascii", errors="ignore").decode()
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=ascii_pem)
    except (OSError, ValueError) as error:
        is_unread = isinstance(error, OSError) and not isinstance(error, ssl.SSLError)
        raise ConfigurationError(
            f"cannot read the CA in {path}: "
            f"{_cause(error) if is_unread else 'it holds no valid PEM certificate'}; "
            "set WATCHBILL_CA to the path of the service's CA certificate",
            reason="CA_UNREADABLE",
        ) from None
    return pem.encode()


def _read_client_file(path: Path) -> Settings | None:
    try:
        saved = json.loads(_read_file(path).decode("utf-8-sig"))
        if not isinstance(saved, dict) or "server" not in saved:
            raise ValueError("it names no server")
        servers = arguments.checked("server", _parse_servers, saved["server"])
        replicas = arguments.optional("replicas", _parse_servers, saved.get("replicas") or None)
        ca_path = arguments.optional("ca", arguments.text, saved.get("ca"))
        return Settings(
            servers=tuple(dict.fromkeys(servers + (replicas or ()))),
            token=arguments.optional("token", _parse_token, saved.get("token")) or "",
            ca=None,
            ca_path=str(path.parent / os.path.expanduser(ca_path)) if ca_path else "",
            insecure=saved.get("insecure") is True,
            host=arguments.optional("host", arguments.text, saved.get("host")) or "",
            tunnel=arguments.optional("tunnel", _parse_tunnel, saved.get("tunnel")),
        )
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        is_tunnels = path == tunnel_file(path.parent.with_name(path.name))
        cure = "run `watchbill connect`" if is_tunnels else "restart `watchbill serve`"
        raise ConfigurationError(
            f"cannot read {path}: {_cause(error)}; {cure} to write it afresh, "
            "or set WATCHBILL_SERVER, WATCHBILL_TOKEN and WATCHBILL_CA",
            reason="CLIENT_FILE_UNREADABLE",
        ) from None
