"""Issues each job's ticket, which tells its runner where the service is and proves who calls."""

import base64
from collections.abc import Mapping

from watchbill.runner.v1.agent_pb2 import Welcome
from watchbill.runner.v1.runner_pb2 import Ticket
from watchbill_server.access.credentials import job_token
from watchbill_server.config import Settings
from watchbill_server.drivers import Driver
from watchbill_server.drivers.log_folder import LogFolder
from watchbill_server.drivers.shared_folder import SharedFolder
from watchbill_server.store.state import State, is_slot

_UNUSED_SLOT_TIMEOUT = 600
"""Seconds that an unused warm slot outlasts the service."""


def issue(state: State, shared: Ticket, settings: Settings, driver: Driver, tag: str) -> str:
    """Returns a job's ticket in base64: `shared`, the job's credential, and the other replicas."""
    ticket = Ticket(credential=job_token(state, tag))
    ticket.MergeFrom(shared)
    ticket.servers.extend(set(state.replica_addresses()) - set(ticket.servers))
    ticket.has_scheduler = not driver.host_bound
    if ticket.has_scheduler:
        ticket.ClearField("client_file")
    if driver.shared_folder:
        folder = SharedFolder(driver.shared_folder, driver.site.tag_prefix)
        ticket.address_file = str(folder.address_file) if ticket.has_scheduler else ""
        ticket.report_prefix = folder.report_prefix(tag)
        ticket.log_folder, ticket.log_size = str(folder.logs), settings.limits.log_size
        ticket.give_up_ended.FromMilliseconds(int(settings.give_up_ended * 1000))
        ticket.give_up_unclaimed.FromMilliseconds(int(settings.give_up_unclaimed * 1000))
    if is_slot(state.jobs[tag]):
        ticket.give_up_unassigned.FromSeconds(_UNUSED_SLOT_TIMEOUT)
    return base64.b64encode(ticket.SerializeToString()).decode()


def welcome(
    state: State, settings: Settings, log_folders: Mapping[str, LogFolder], cluster: str
) -> Welcome:
    """Returns what an agent needs to start runners. It adds where they call, and whom to trust."""
    answer = Welcome(ticket=Ticket(has_scheduler=False), epoch=state.installation.epoch)
    answer.stop_grace.FromMilliseconds(int(settings.stop_grace * 1000))
    answer.ticket.give_up_after.FromMilliseconds(int(settings.give_up_after * 1000))
    if logs := log_folders.get(cluster):
        answer.ticket.log_folder, answer.ticket.log_size = str(logs.path), settings.limits.log_size
    return answer
