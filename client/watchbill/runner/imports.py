"""Keeps the runner's libraries from loading what it does not use, which is a third of its start."""

import contextlib
import importlib
import os
import sys
import types

UNUSED = (
    # For grpcio's asynchronous calls and its tools.
    *("asyncio", "grpc.aio", "grpc_health", "grpc_reflection", "grpc_tools", "inspect", "pkgutil"),
    # For protobuf where it has no compiled implementation.
    "google.protobuf.descriptor_database",
    "google.protobuf.internal.python_message",
    "google.protobuf.text_encoding",
    # For errors, dates, `sendfile` and IPv6.
    *("traceback", "calendar", "selectors", "ipaddress"),
)
DEFERRED = (*UNUSED, "shlex", "concurrent.futures")  # For setup lines and health checks.
"""Each is loaded on first use, so a library that needs one still works, as grpcio 1.62 does."""


def trim() -> None:
    """Call it before grpcio or protobuf is imported."""
    # Or else gRPC logs each failed handshake, for as long as the service is away.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # grpcio has its own TLS, but asyncio would load OpenSSL (4 MB) unless it cannot.
    sys.modules.setdefault("ssl", None)  # type: ignore[arg-type]
    defer(DEFERRED)
    # Its waits wake ten times a second to let signals in, which triples an idle runner's CPU. A
    # grpcio without this private name only costs that CPU again, and a test says when one comes.
    with contextlib.suppress(ImportError):
        vars(importlib.import_module("grpc._common"))["MAXIMUM_WAIT_TIMEOUT"] = 10.0


def defer(names: tuple[str, ...]) -> None:
    for name in names:
        sys.modules.setdefault(name, _stand_in(name))


def _stand_in(name: str) -> types.ModuleType:
    """Unlike importlib's LazyLoader, this outlasts an `import` statement."""

    def from_real_module(attribute: str) -> object:
        if sys.modules.get(name) is module:
            sys.modules.pop(name, None)
        return getattr(importlib.import_module(name), attribute)

    module = types.ModuleType(name)
    vars(module)["__getattr__"] = from_real_module
    return module
