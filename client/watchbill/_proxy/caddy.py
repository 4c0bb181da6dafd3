"""Finds Caddy, and writes its config.

The config is never reloaded, since a reload closes WebSockets and kept-alive connections, and fails
the requests that are held. Caddy asks for the members by DNS instead, and its admin API is off.
"""

import contextlib
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from watchbill._errors import ConfigurationError
from watchbill._shared import programs

_OLDEST = (2, 11, 2)
"""The first that keeps the count of requests to a member that DNS gave it."""
_NSSWITCH = "/etc/nsswitch.conf"


def find_caddy() -> Path:
    """Returns the Caddy on PATH if it is new enough, or else installs one."""
    if sys.platform != "linux":
        raise ConfigurationError(
            "the proxy needs Linux; run it on the cluster, or use `watchbill forward`"
        )
    if (on_path := shutil.which("caddy")) and _version(on_path) >= _OLDEST:
        return Path(on_path)
    oldest = ".".join(map(str, _OLDEST))
    if not (find_spec("rattler") and find_spec("filelock")):
        raise ConfigurationError(
            "the proxy needs the proxy extra, which installs Caddy; run pip install '.[proxy]' "
            f"in a checkout of watchbill, or put Caddy {oldest} or newer on PATH"
        )
    try:
        return programs.installed("caddy", "2.11", f">={oldest},<2.12")
    except programs.InstallError as error:
        raise ConfigurationError(
            f"Caddy could not be installed from conda-forge ({error}); connect to the network, "
            f"or put Caddy {oldest} or newer on PATH"
        ) from None


def allowing_dns() -> list[str]:
    """Returns what must come before Caddy's command, for it to ask our DNS for members' addresses.

    Go asks no DNS if nsswitch.conf says `hosts: files`, so Caddy then gets an empty one.
    """
    text = ""
    with contextlib.suppress(OSError):
        text = Path(_NSSWITCH).read_text(errors="replace")
    if not re.search(r"^\s*hosts:\s*files\s*(\[[^]]*\]\s*)?(#|$)", text, re.MULTILINE):
        return []
    hide = f'mount --bind /dev/null {_NSSWITCH} && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", hide, "sh"]
    try:
        subprocess.run([*prefix, "true"], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        raise ConfigurationError(
            f"the proxy cannot find members here, since {_NSSWITCH} says `hosts: files` and "
            "`unshare --map-root-user --mount` does not work; ask an administrator for "
            "`hosts: files dns`, or run the proxy on another host"
        ) from None
    return prefix


def config(listen: str, hold: float, members: dict[str, Any], resolver: str) -> dict[str, Any]:
    """Builds the config. `members` says where a reverse proxy gets its upstreams."""

    def proxy(version: str) -> dict[str, Any]:
        return {
            "handler": "reverse_proxy",
            **members,
            "transport": {
                "protocol": "http",
                "versions": [version],
                "compression": False,
                "resolver": {"addresses": [resolver]},
            },
            "load_balancing": {
                "selection_policy": {"policy": "least_conn"},
                "try_duration": int(hold * 1e9),
                "try_interval": "50ms",
                # Matches nothing. By default, a GET that crashed a member would go on to the rest.
                "retry_match": [{"not": [{"path": ["*"]}]}],
            },
            # A member that refuses has the least load, and would be picked again and again.
            "health_checks": {"passive": {"fail_duration": "1s"}},
            # gRPC's streams are flushed anyway, and a flush would split an error from its end.
            "flush_interval": 0 if version == "h2c" else -1,
        }

    def answer(status: int, text: str) -> list[dict[str, Any]]:
        # In full duplex, Go drops a connection unannounced if a request's body was left unread.
        closing = {"handler": "static_response", "close": True}
        return [closing | {"status_code": status, "body": f"{text}\n"}]

    is_grpc = {"protocol": "http/2", "header": {"Content-Type": ["application/grpc*"]}}
    is_unsent = {"vars_regexp": {"{http.error.message}": {"pattern": "^(dial|no upstreams) "}}}
    server = {
        "listen": [listen],
        "protocols": ["h1", "h2c"],
        # Without it, Go holds an answer back and throws away what is left of its request's body.
        "enable_full_duplex": True,
        "automatic_https": {"disable": True},
        "routes": [{"match": [is_grpc], "handle": [proxy("h2c")]}, {"handle": [proxy("1.1")]}],
        "errors": {
            "routes": [
                {
                    "match": [is_unsent],
                    "handle": answer(503, f"No member was ready and reachable in {hold:g} s."),
                },
                {"handle": answer(502, "The member failed before it answered.")},
            ]
        },
    }
    return {
        "admin": {"disabled": True, "config": {"persist": False}},
        # Its errors quote requests, which may hold secrets.
        "logging": {"logs": {"default": {"writer": {"output": "discard"}}}},
        "apps": {
            "http": {"servers": {"members": server}},
            "tls": {"disable_storage_check": True, "disable_storage_clean": True},
        },
    }


def members_by_dns(name: str, resolver: str) -> dict[str, Any]:
    source = {"source": "srv", "name": name, "refresh": "100ms"}
    return {"dynamic_upstreams": source | {"resolver": {"addresses": [resolver]}}}


def _version(program: str) -> tuple[int, ...]:
    """Returns a program's Caddy version, or () if it does not run as Caddy."""
    try:
        done = subprocess.run([program, "version"], capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return ()
    match = re.match(rb"v?(\d+)\.(\d+)\.(\d+)", done.stdout)
    return tuple(map(int, match.groups())) if match else ()
