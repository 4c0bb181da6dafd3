"""Turns an assignment into a Launch, by resolving all that depends on this host."""

import os
import signal

from watchbill._shared.addresses import Address, parse_address
from watchbill._shared.placeholders import fill_placeholders, fill_text
from watchbill.runner import job_end, network, setup_script
from watchbill.runner.environment import command_environment
from watchbill.runner.process.spawn import STOP_GRACE, Launch, StartError
from watchbill.runner.v1 import runner_pb2 as pb


class Preparer:
    def __init__(self, ticket: pb.Ticket, job_env: dict[str, str], ca_file: str) -> None:
        self._ticket, self._job_env = ticket, job_env
        self._ca_file = ca_file if ticket.ca and not ticket.insecure else ""
        self._host = ""
        self.job_end = job_end.JobEnd(job_env)
        self.ports = network.PortClaim()

    def address(self, assignment: pb.Assignment, server: str) -> Address:
        """Chooses the command's address. Later incarnations keep the first one's, if they can."""
        if assignment.interface:
            self._host = network.host_of_interface(assignment.interface)
        self._host = self._host or network.host_towards(parse_address(server))
        if assignment.fixed_port:
            return Address(self._host, self.ports.claim_only(assignment.fixed_port))
        return Address(self._host, self.ports.claim(assignment.port or self.ports.port))

    def launch(
        self, assignment: pb.Assignment, address: Address, servers: list[str], deadline: float
    ) -> Launch:
        if not assignment.command:
            raise StartError("the command is empty; give a program to run")
        self._write_ca()
        placeholders = placeholders_of(assignment, address)
        cwd = os.path.expanduser(assignment.cwd)
        if not cwd and os.access(f"{assignment.preferred_cwd}/", os.X_OK):
            cwd = assignment.preferred_cwd
        unset = set(assignment.unset_env)
        callers = {name: os.fsdecode(value) for name, value in assignment.caller_env.items()}
        own = {name: fill_text(value, placeholders) for name, value in assignment.env.items()}
        env = command_environment(
            {name: value for name, value in self._job_env.items() if name not in unset},
            {**job_end.as_variables(deadline), **callers, **own},
            placeholders,
            servers=servers,
            ca_file=self._ca_file,
            insecure=self._ticket.insecure,
        )
        if os.path.isabs(cwd):
            env["PWD"] = cwd
        elif cwd:
            env.pop("PWD", None)
        grace = stop_grace(assignment)
        return Launch(
            setup_script.wrap(assignment, fill_placeholders(assignment.command, placeholders)),
            env,
            cwd,
            assignment.cpu_limit,
            assignment.memory_limit_bytes,
            STOP_GRACE if grace is None else grace,
            signal.Signals[assignment.warn_signal].value if assignment.warn_signal else 0,
        )

    def _write_ca(self) -> None:
        if not self._ca_file:
            return
        try:
            if os.path.lexists(self._ca_file):
                os.unlink(self._ca_file)
            created = os.open(self._ca_file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
            with open(created, "wb") as file:
                file.write(self._ticket.ca)
        except OSError as error:
            raise StartError(
                f"the service's certificate cannot be written to {self._ca_file}: "
                f"{error.strerror}; make that folder writable, with room to spare"
            ) from None


def placeholders_of(assignment: pb.Assignment, address: Address) -> dict[str, str]:
    host, port = address.host, str(address.port)
    own = {"host": host, "port": port, "address": str(address)}
    if app := assignment.env.get("WATCHBILL_APP"):
        own["app"] = app
    return {"leader_host": host, "leader_port": port, **assignment.placeholders, **own}


def log_path(assignment: pb.Assignment, address: Address, cwd: str) -> str:
    """Returns the path of the user's log file, or "" for none."""
    # Making the file's folders must not make a missing cwd, which fails the start.
    if not assignment.log or not os.path.isdir(cwd or "."):
        return ""
    path = fill_text(assignment.log, placeholders_of(assignment, address))
    return os.path.join(cwd, os.path.expanduser(path))


def stop_grace(assignment: pb.Assignment) -> float | None:
    is_set = assignment.HasField("stop_grace")
    return assignment.stop_grace.ToNanoseconds() / 1e9 if is_set else None
