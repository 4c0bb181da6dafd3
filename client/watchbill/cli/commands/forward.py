"""`watchbill forward`."""

import contextlib
import os
import subprocess
import threading
import time
from typing import IO

import click

from watchbill._shared.addresses import Address
from watchbill.cli import options
from watchbill.cli.commands import proxy
from watchbill.cli.exits import interrupt_on_sigterm
from watchbill.cli.output.text import remark, show, show_json
from watchbill.cli.ssh import tunnel
from watchbill.cli.ssh.master import SSH_FAILED, Master
from watchbill.cli.ssh.remote import Remote, answer_in

_LOOK_EVERY = 1.0


@click.command()
@click.argument("name", metavar="APP|ID", type=options.NAME, shell_complete=options.complete_apps)
@proxy.template_option
@proxy.role_option
@proxy.listen_option
@options.json_option
def forward(name: str, template: str | None, role: str, listen: Address, as_json: bool) -> None:
    """Give an app, or one node, an address on this machine.

    It goes through the tunnel of `watchbill connect`, until interrupted. For an app, it runs
    `watchbill proxy` on the login host, where no other account can call it.

    With --json, it prints the `address` that it listens on.

    \b
    Example:
      watchbill forward demo --listen 127.0.0.1:8000
    """
    if not tunnel.saved_remote():
        raise click.ClickException(
            "there is no tunnel to forward through; run `watchbill connect ssh://USER@HOST` "
            "first, or use `watchbill proxy` on the cluster itself"
        )
    interrupt_on_sigterm()
    with proxy.listening(listen) as trial:
        listen = Address(*trial.getsockname()[:2])
    arguments = [f"--forward={name}", f"--role={role}", f"--template={template or ''}"]
    is_down = False
    while remote := tunnel.saved_remote():
        if remote.master.is_open():
            is_down = False
            _forward_until_broken(remote, arguments, listen, as_json)
        elif not is_down:
            is_down = True
            remark("The tunnel is down. If it does not come back, run `watchbill connect`.")
        time.sleep(_LOOK_EVERY)
    remark("The tunnel was closed by `watchbill disconnect`.")


def _forward_until_broken(
    remote: Remote, arguments: list[str], listen: Address, as_json: bool
) -> None:
    """Follows the targets that the remote end names. Raises unless the connection has broken."""
    said, has_forwarded = "", False
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with remote.start_remote_end(*arguments, **pipes) as end, contextlib.ExitStack() as current:
        assert end.stdout
        threading.Thread(target=_attend, args=(remote.master, end.stdin), daemon=True).start()
        for line in end.stdout:
            if not (answer := answer_in(line)):
                said = said[-1000:] + line
            elif "note" in answer:
                remark(answer["note"])
            else:
                current.close()
                if not current.enter_context(remote.master.forwarding(listen, answer["target"])):
                    raise click.ClickException(
                        f"ssh cannot listen on {listen}; give another --listen"
                    )
                has_forwarded = True
                if as_json:
                    show_json({"address": str(listen)})
                else:
                    show(f"Listening on {listen}")
    if end.returncode != SSH_FAILED or (not has_forwarded and remote.master.is_open()):
        raise remote.failure(end.returncode, said)


def _attend(master: Master, remote_input: IO[str]) -> None:
    """Tells the remote end that we are still here, and shows why ssh drops connections."""
    with contextlib.suppress(OSError, ValueError), master.log.open(errors="replace") as log:
        log.read()
        while True:
            time.sleep(_LOOK_EVERY)
            # Past the buffer, which would fail again when it is closed.
            os.write(remote_input.fileno(), b"\n")
            for line in dict.fromkeys(log.read().splitlines()):
                if cause := line.partition("open failed: ")[2]:
                    remark(f"The login host did not pass a connection on: {cause}")
