"""Runs `ray start --head` in this process, so that the head ends with it."""

import json
import os
import signal
import socket
import tempfile
from pathlib import Path
from typing import Any

import click

from watchbill import Client, WatchbillError
from watchbill._shared.addresses import Address
from watchbill.integrations import _versions
from watchbill.integrations._ray.workers import HEAD_ID, owner_of

_DEFAULT_ENV = {
    # Before 2.61, Ray would run a task for anyone who can reach it.
    "RAY_AUTH_MODE": "token",
    # After an hour, Ray would cancel a queued job and go to the back of the queue.
    "RAY_AUTOSCALER_RECONCILE_ALLOCATE_STATUS_TIMEOUT_S": str(365 * 86400),
    # Ray would keep a queued job that nothing needs any more.
    "RAY_AUTOSCALER_PENDING_NODE_IDLE_TIMEOUT_S": "60",
    # Each round's failed launches would slow every later round for a day.
    "RAY_AUTOSCALER_RECONCILE_TERMINATED_INSTANCE_GC_RETENTION_S": "600",
    # The cluster ends with its head, so there is nowhere to drain to.
    "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
}


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--node-ip-address", help="Where workers reach the head. Default: Ray's guess.")
@click.option("--port", type=click.IntRange(1, 65535), default=6379, show_default=True)
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
def main(file: Path, node_ip_address: str | None, port: int, flags: tuple[str, ...]) -> None:
    """Run a Ray head whose autoscaler gets its workers from watchbill.

    FILE is Ray's cluster config. FLAGS go to `ray start`. Ctrl-C stops the head and its workers.
    """
    try:
        _versions.RAY.check()
    except _versions.FrameworkError as error:
        raise click.ClickException(str(error)) from None
    os.environ.update(_DEFAULT_ENV | dict(os.environ), RAY_enable_autoscaler_v2="1")
    import ray.util

    host = node_ip_address or ray.util.get_node_ip_address()
    address = str(Address(host, port))
    try:
        config = _checked_config(file, address)
    except (OSError, ValueError) as error:
        raise click.UsageError(f"{file}: {error}") from None
    _require_free(host, port)
    try:
        with Client(app=config["cluster_name"]) as client:
            client.list_nodes()  # Fails now if the service or the token will not do.
            try:
                _run_head(config, [f"--node-ip-address={host}", f"--port={port}", *flags])
            finally:
                _release(client, owner_of(address))
    except WatchbillError as error:
        raise click.ClickException(str(error)) from None


def _checked_config(file: Path, address: str) -> dict[str, Any]:
    """Reads and validates the config now. Ray's autoscaler would die of it in another process."""
    from jsonschema import ValidationError
    from ray.autoscaler._private.util import prepare_config, validate_config

    from watchbill.integrations._ray.config import read_config

    config = read_config(file, address)
    try:
        validate_config(prepare_config(config))
    except ValidationError as error:
        raise ValueError(": ".join([*map(str, error.path), error.message])) from None
    for key, node_type in config["available_node_types"].items():
        if node_type.get("min_workers", 0) > node_type.get("max_workers", config["max_workers"]):
            raise ValueError(f"available_node_types.{key}: min_workers is above max_workers")
    return config


def _require_free(host: str, port: int) -> None:
    """Fails if the port is taken, since a second head there would adopt the first one's nodes."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server(("", port), family=family).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise click.ClickException(f"port {port}: {cause}; give another with --port") from None


def _run_head(config: dict[str, Any], flags: list[str]) -> None:
    import yaml
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
    from ray.scripts.scripts import start

    head = config["available_node_types"][config["head_node_type"]]
    os.environ.update(
        RAY_CLOUD_INSTANCE_ID=HEAD_ID,
        RAY_NODE_TYPE_NAME=config["head_node_type"],
        RAY_OVERRIDE_RESOURCES=json.dumps(head["resources"]),
        RAY_OVERRIDE_LABELS=json.dumps(head.get("labels", {})),
    )
    # An older Ray would make a token's file that every user can read.
    umask = os.umask(0o077)
    ensure_token_if_auth_enabled(create_token_if_missing=True)
    os.umask(umask)
    # Only on TERM does Ray stop its autoscaler before we release what that would replace.
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: signal.raise_signal(signal.SIGTERM))
    with tempfile.NamedTemporaryFile("w", prefix="watchbill-ray-", suffix=".yaml") as file:
        yaml.safe_dump(config, file)
        file.flush()
        own = ["--head", "--block", "--num-cpus=0", "--num-gpus=0"]
        start.main(
            [*own, f"--autoscaling-config={file.name}", *flags],
            prog_name="ray start",
            standalone_mode=False,
        )


def _release(client: Client, owner: str) -> None:
    try:
        for request_id in {node.request_id for node in client.list_nodes() if node.owner == owner}:
            client.release_worker(request_id=request_id, no_wait=True)
    except WatchbillError as error:
        click.echo(f"The workers will be released only after orphan_grace: {error}", err=True)
