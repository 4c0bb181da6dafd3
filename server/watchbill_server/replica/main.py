"""Puts one replica together, runs it, and takes it apart in the right order."""

import asyncio
import contextlib
import functools
import gc
import itertools
import logging
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from watchbill._shared.addresses import Address
from watchbill.runner.v1.runner_pb2 import Ticket
from watchbill.v1.admin_pb2 import Replica
from watchbill_server.access.certificates import KeyPair
from watchbill_server.api import listener
from watchbill_server.config import Config
from watchbill_server.model.tags import random_id
from watchbill_server.records.records_pb2 import ReplicaRecord
from watchbill_server.replica.client_file import ClientFile
from watchbill_server.replica.node_log import NodeTransitionLogger
from watchbill_server.replica.personal import PersonalService, live_nodes
from watchbill_server.replica.queue_discovery import QueueDiscovery
from watchbill_server.store import feature_gates
from watchbill_server.store.connect import admits_anyone, open_store
from watchbill_server.store.election import run_as_leader
from watchbill_server.store.etcd.compaction import keep_room, make_room
from watchbill_server.store.etcd.embedded import embedded_etcd
from watchbill_server.store.etcd.external import external_connection
from watchbill_server.store.replica_lease import ReplicaLease
from watchbill_server.store.state import State
from watchbill_server.store.state_folder.takeover import own_state_folder
from watchbill_server.util.files import exposures, keep_state_folder
from watchbill_server.util.tasks import running
from watchbill_server.web.port import open_port

if TYPE_CHECKING:
    from watchbill_server.api.services import Services

log = logging.getLogger(__name__)

_INSECURE = (
    "--insecure is on: there is no TLS and no token, so anyone who can reach the port "
    "can run commands as this account."
)
_OPEN_ETCD = (
    "etcd requires no authentication, so anyone who can reach it can read the service's keys "
    "and run commands as this account. Have it require client certificates or a password."
)


@dataclass(frozen=True)
class Options:
    config: Config
    state_dir: Path
    listen: Address
    advertise: Address | None = None
    http: Address | None = None
    """None for the usual address, if that is free."""
    etcd: Sequence[str] = ()
    insecure: bool = False
    after_restore: bool = False
    personal: PersonalService | None = None
    """Set by `watchbill start`."""


async def run_replica(options: Options) -> None:
    """Serves until it is cancelled or stopped. Raises StartupError or StoreError if it cannot."""
    config, settings = options.config, options.config.settings
    endpoints = options.etcd or settings.etcd.endpoints
    warnings = [_INSECURE] if options.insecure else []
    async with contextlib.AsyncExitStack() as stack:
        options.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not endpoints:
            ownership = await stack.enter_async_context(own_state_folder(options.state_dir, config))
        if options.personal:
            stack.enter_context(options.personal.recorded())
        discovery = stack.enter_context(contextlib.closing(QueueDiscovery(config)))
        first_query = discovery.begin()
        client_file = ClientFile(options.state_dir)
        listen = listener.free_address(options.listen, client_file.last_port)
        host = options.advertise.host if options.advertise else listener.advertised_host(listen)
        http_port = stack.enter_context(
            open_port(options.http, client_file.last_http_port, host, insecure=options.insecure)
        )
        security = (
            listener.Security() if options.insecure else listener.users_security(config, host)
        )
        warnings += [*exposures(options.state_dir), *(security.warnings if security else ())]

        if endpoints:
            connection = external_connection(endpoints, config)
        else:
            embedded = await stack.enter_async_context(embedded_etcd(ownership, config))
            connection = embedded.connection
        # Imported while etcd elects itself.
        from watchbill_server.api.admin import Identity
        from watchbill_server.api.services import Services
        from watchbill_server.controllers.manager import run_controllers
        from watchbill_server.replica.cluster_manager import ClusterManager
        from watchbill_server.replica.installation import prepare_installation
        from watchbill_server.web.routes import make_site
        from watchbill_server.web.server import serving

        store = await stack.enter_async_context(open_store(connection, settings.etcd.prefix))
        if not endpoints:
            await make_room(store.etcd, embedded.quota)
            await stack.enter_async_context(running(keep_room(store.etcd, embedded.quota)))
        elif await admits_anyone(connection, settings.etcd.prefix):
            warnings.append(_OPEN_ETCD)
        await prepare_installation(store, after_restore=options.after_restore)

        installation = store.state.installation
        security = security or listener.own_security(
            KeyPair(installation.ca_key, installation.ca_certificate),
            listener.certified_hosts(listen, host) | http_port.certified_hosts,
            settings.tls.lifetime,
        )
        server = grpc.aio.server(options=listener.SERVER_OPTIONS)
        port = _bind(server, listen, security)
        address = str(Address(host, (options.advertise and options.advertise.port) or port))
        ticket = Ticket(
            servers=[address],
            ca=security.ca,
            insecure=options.insecure,
            client_file=str(client_file.path),
        )
        ticket.give_up_after.FromMilliseconds(int(settings.give_up_after * 1000))
        await discovery.wait(first_query)
        cluster_manager = ClusterManager(
            store, config, options.state_dir, ticket, discovery, is_only_replica=not endpoints
        )
        identity = Identity(_describe(address), not endpoints, warnings, options.insecure)
        clusters, http = cluster_manager.records, http_port.url
        for warning in itertools.chain(warnings, *(one.warnings for one in clusters.values())):
            log.warning(warning)

        record = ReplicaRecord(
            replica=identity.replica,
            clusters={name: cluster.fingerprint for name, cluster in clusters.items()},
            abilities=cluster_manager.abilities(),
            http=http,
        )
        replica_lease = ReplicaLease(store, record)
        await replica_lease.enter()
        stack.push_async_callback(replica_lease.leave)
        # Once this replica is listed, the others record nothing that it is too old for.
        feature_gates.check_stored(store.state)
        await stack.enter_async_context(running(replica_lease.keep()))
        await cluster_manager.publish(replica_lease.id)
        await client_file.prepare(store, address, http, security)

        start = await stack.enter_async_context(running())
        services = Services(
            store,
            replica_lease,
            settings,
            identity,
            security,
            port,
            cluster_manager.feasibility,
            cluster_manager.log_folders,
            start,
        )
        services.calls.discover_queues = lambda: cluster_manager.discover_queues(replica_lease.id)
        services.attach_to(server)
        await server.start()
        site = make_site(store, replica_lease, services, http_port, insecure=options.insecure)
        await stack.enter_async_context(serving(site, http_port, security, options.state_dir))
        store.state.nodes.observers.append(NodeTransitionLogger())
        stack.push_async_callback(_stop_serving, server, services, store.state)
        # These end before the streams do, so that nothing is concluded from everyone leaving.
        controllers = functools.partial(run_controllers, store.state, settings)
        async with running(
            services.run(),
            cluster_manager.run(replica_lease),
            # "janitor" is the stored name of the role that runs these controllers.
            run_as_leader(store, replica_lease, "janitor", controllers),
            client_file.keep_current(store),
            keep_state_folder(options.state_dir, config.clusters),
        ):
            client_file.write(store)
            if http:
                log.info("HTTP is at %s. `watchbill dashboard` prints a link to it.", http)
            log.info("Serving on %s. Clients find it through %s", address, client_file.path)
            gc.freeze()
            # Waking a thousand watchers makes thousands of objects, which go again by themselves.
            gc.set_threshold(20_000)
            try:
                if options.personal:
                    await options.personal.serve(address, clusters, store, services.calls)
                else:
                    await asyncio.Future()
            finally:
                await cluster_manager.end_warm_slots(replica_lease)


def _bind(server: grpc.aio.Server, listen: Address, security: listener.Security) -> int:
    try:
        if security.credentials is None:
            return server.add_insecure_port(str(listen))
        return server.add_secure_port(str(listen), security.credentials)
    except RuntimeError as error:
        raise listener.cannot_listen(listen, error) from None


def _describe(address: str) -> Replica:
    replica = Replica(
        id=f"r-{random_id(8)}",
        address=address,
        host=socket.gethostname(),
        pid=os.getpid(),
        version=version("watchbill"),
        features=sorted(feature_gates.OF_REPLICAS),
    )
    replica.started_at.GetCurrentTime()
    return replica


async def _stop_serving(server: grpc.aio.Server, services: "Services", state: State) -> None:
    services.close()
    await server.stop(grace=0.2)
    if apps := live_nodes(state):
        log.warning(
            "Stopping, and leaving %d nodes running (%s). Other replicas, or the next "
            "`watchbill serve`, take them over; `watchbill down APP` then ends them.",
            sum(apps.values()),
            ", ".join(f"{app}: {count}" for app, count in list(apps.items())[:20]),
        )
    else:
        log.info("Stopping. No node is left running.")
