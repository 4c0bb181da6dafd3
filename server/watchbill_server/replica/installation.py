"""Creates the installation's record on first start, and a new epoch after a restore."""

import logging
import secrets
import time

from watchbill_server.access.certificates import new_authority
from watchbill_server.controllers.restore import begin_epoch
from watchbill_server.membership.registrations import void_sessions
from watchbill_server.model.tags import random_id
from watchbill_server.records.records_pb2 import Installation
from watchbill_server.store.state import ONLY
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Txn

log = logging.getLogger(__name__)


async def prepare_installation(store: Store, *, after_restore: bool) -> None:
    state = store.state

    def first_installation() -> Txn | None:
        if ONLY in state.installations.rows:
            return None
        installation_id = random_id(10)
        authority = new_authority(installation_id)
        installation = Installation(
            id=installation_id,
            epoch=random_id(4),
            ca_certificate=authority.certificate,
            ca_key=authority.key,
            signing_key=secrets.token_bytes(32),
        )
        return Txn().put(state.installations, ONLY, installation)

    await store.transact(first_installation)
    if after_restore:
        epoch = random_id(4)
        await store.transact_all(lambda: void_sessions(state))
        await store.transact_all(lambda: begin_epoch(state, epoch, time.time()))
        log.warning(
            "A new epoch has begun. Jobs that the snapshot does not know are left running: "
            "see `watchbill jobs --unrecorded`."
        )
