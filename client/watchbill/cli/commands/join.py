"""`watchbill join`."""

import asyncio
import logging
import os
import socket
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import click

from watchbill._agent import machine
from watchbill._agent.folder import HostFolder
from watchbill._agent.main import Agent
from watchbill._convert.template_fields import GPUS_PER_NODE
from watchbill._shared import address_space, values
from watchbill._transport.settings import choices_for
from watchbill.cli import options
from watchbill.cli.exits import Misuse
from watchbill.cli.output.text import remark
from watchbill.runner.process import cgroups
from watchbill.runner.v1.agent_pb2 import AgentHello, Offer


def _resource(text: str) -> tuple[str, str]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals):
        raise ValueError(f"{text[:100]!r} is not NAME=VALUE; write such as ssd=yes")
    return name, value


@click.command()
@click.argument("cluster", type=options.NAME, shell_complete=options.complete_clusters)
@click.option("--name", type=options.NAME, help="The host's name. Default: this machine's.")
@click.option(
    "--cpu", type=options.Parsed("n", values.parse_amount), help="CPUs to offer. Default: all."
)
@click.option(
    "--memory",
    type=options.Parsed("size", values.parse_memory),
    help="Memory to offer. Default: all.",
)
@click.option(
    "--gpus",
    type=click.IntRange(0, GPUS_PER_NODE),
    metavar="N",
    help="GPUs to offer. Default: all.",
)
@click.option(
    "--resource",
    "resources",
    type=options.Parsed("name=value", _resource),
    multiple=True,
    help="Something else that it has, which a node may ask for. May be repeated.",
)
@click.option("--detach", is_flag=True, help="Go on in the background, once it has joined.")
@options.server_option
def join(
    cluster: str,
    name: str | None,
    cpu: float | None,
    memory: int | None,
    gpus: int | None,
    resources: tuple[tuple[str, str], ...],
    detach: bool,
    server: str | None,
) -> None:
    """Offer this machine to a pool, and run the nodes that it is given.

    Inside a job, it offers what the job has. Stopping it stops no node, and the next agent takes
    them over. To take a host out, use `watchbill hosts CLUSTER --remove NAME`.

    \b
    Example:
      watchbill join lab --gpus 2 --resource ssd=yes --detach
    """
    try:
        devices = machine.gpus(os.environ, gpus)
    except ValueError as error:
        raise Misuse(f"--gpus: {error}") from None
    if not address_space.economize():
        raise click.ClickException(address_space.advice())
    offer = Offer(
        cpu=cpu or machine.cpus(os.environ),
        memory_bytes=memory or machine.memory_bytes(os.environ),
        gpus=devices,
        resources=dict(resources),
        unenforced=sorted({"cpu", "memory"} - cgroups.enforceable()),
    )
    name, choices = name or socket.gethostname()[:63], choices_for(server)
    state_dir, is_node = choices.client_file.parent, name == os.environ.get("WATCHBILL_NODE_ID")
    if is_node:
        # No later agent takes its nodes over, so nothing is kept.
        scratch = tempfile.TemporaryDirectory(prefix="watchbill-", ignore_cleanup_errors=True)
        state_dir = Path(click.get_current_context().with_resource(scratch), "state")
    folder = HostFolder(state_dir / "hosts" / cluster / name, machine.boot_id())
    hello = AgentHello(
        cluster=cluster, name=name, key=folder.key, boot_id=folder.boot_id, offer=offer
    )
    _describe(offer, folder)
    log = logging.getLogger("watchbill.agent")
    log.setLevel(logging.INFO)
    log.addHandler(handler := logging.StreamHandler())
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    on_up = _detach(folder) if detach else lambda: None
    folder.note_pid()
    asyncio.run(Agent(choices, hello, folder, on_up, is_node=is_node).run())


def _describe(offer: Offer, folder: HostFolder) -> None:
    def shown(cpu: float, memory: int, gpus: int) -> str:
        return f"{cpu:g} CPU, {values.format_memory(memory)} and {gpus} GPU"

    env, offered = os.environ, (offer.cpu, offer.memory_bytes, len(offer.gpus))
    found = machine.cpus(env), machine.memory_bytes(env), len(machine.gpus(env, None))
    remark(f"Offering {shown(*offered)}.")
    if any(one > most for one, most in zip(offered, found, strict=True)):
        remark(f"Warning: that is more than was found here, which is {shown(*found)}.")
    if others := ", ".join(folder.other_hosts()):
        remark(f"Warning: this machine has nodes as {others} too, which may use the same room.")
    if missing := " or ".join(offer.unenforced):
        remark(f"Warning: nodes are not held to their {missing}, for want of a delegated cgroup.")


def _detach(folder: HostFolder) -> Callable[[], None]:
    """Forks. The child gets a function that leaves the terminal, and so lets the parent exit."""
    reader, writer = os.pipe()
    if pid := os.fork():
        os.close(writer)
        if os.read(reader, 1):
            remark(f"The agent goes on as process {pid}. Its log is {folder.log}.")
            sys.exit(0)
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os.setsid()
    waiting = [writer]

    def leave() -> None:
        if waiting:
            with open(os.devnull) as nothing, folder.log.open("a") as output:
                for file, number in (nothing, 0), (output, 1), (output, 2):
                    os.dup2(file.fileno(), number)
            os.write(waiting.pop(), b"+")

    return leave
