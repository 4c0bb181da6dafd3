"""Keeps requests away from replicas that are too old for them. Nothing here does I/O."""

import importlib
import pkgutil
from collections.abc import Iterator

from google.protobuf.message import Message

from watchbill import v1
from watchbill._shared import features
from watchbill.runner.v1 import runner_pb2
from watchbill.v1 import app_pb2
from watchbill_server.errors import Reason, ServiceError, StartupError
from watchbill_server.store.state import FORMAT_KEY, FORMAT_WITH_FEATURES, State
from watchbill_server.store.tables import Put, Txn

PUBLIC_PROTOS = [
    importlib.import_module(f"{v1.__name__}.{module.name}").DESCRIPTOR
    for module in pkgutil.iter_modules(v1.__path__)
    if module.name.endswith("_pb2")
]
OF_REPLICAS = features.declared(*PUBLIC_PROTOS)
OF_RUNNERS = features.declared(runner_pb2.DESCRIPTOR)


def require_known(message: Message) -> set[str]:
    """Raises if the message has a field that this replica lacks. Returns the features it uses."""
    used = features.used(message)
    if unknown := features.lacking(used, OF_REPLICAS):
        raise ServiceError(
            Reason.REPLICA_TOO_OLD,
            f"The service is too old for {unknown}, which a newer watchbill has set. "
            "Upgrade the service, or leave that out.",
        )
    return used


def require_everywhere(state: State, message: Message) -> None:
    """Raises unless every live replica has the message's features, since any may act on it."""
    if used := require_known(message):
        for row in state.replicas.rows.values():
            if problem := features.too_old(row.value.replica, used):
                raise ServiceError(Reason.REPLICA_TOO_OLD, problem)


def is_everywhere(state: State, feature: str) -> bool:
    return all(feature in row.value.replica.features for row in state.replicas.rows.values())


def fence(state: State, record: Message) -> Txn:
    """Returns what must be written with a record that uses features, so that 0.1.0 cannot join.

    That release checks only the format key. Later ones call `check_stored`.
    """
    require_everywhere(state, record)
    if not features.used(record):
        return Txn()
    return Txn(writes={FORMAT_KEY: Put(FORMAT_WITH_FEATURES.encode())})


def check_stored(state: State) -> None:
    """Raises StartupError if a stored template uses a feature that this replica lacks."""
    for app, template in _stored_templates(state):
        if unknown := features.lacking(features.used(template), OF_REPLICAS):
            raise StartupError(
                f"The app {app} uses {unknown}, which this watchbill is too old for. "
                "Start the newer watchbill that recorded it."
            )


def warnings(state: State) -> Iterator[str]:
    """Warns if the live replicas are of different releases."""
    replicas = [row.value.replica for _, row in sorted(state.replicas.rows.items())]
    every = {feature for replica in replicas for feature in replica.features}
    if len({(replica.version, *replica.features) for replica in replicas}) > 1:
        described = []
        for one in replicas:
            missing = features.lacking(every, one.features)
            described.append(f"{one.address} has {one.version}{missing and ' and lacks '}{missing}")
        yield (
            f"Replicas run different versions: {'; '.join(described)}. "
            "Until all are upgraded, a request that one is too old for is refused."
        )


def _stored_templates(state: State) -> Iterator[tuple[str, app_pb2.Template]]:
    for app in (*state.apps.rows.values(), *state.app_versions.rows.values()):
        name = app.id.partition("/")[0]
        yield from ((name, one) for one in (app.value.supervisor, *app.value.workers.values()))
    for request in state.requests.rows.values():
        if request.value.HasField("template"):
            yield request.value.prototype.app, request.value.template
