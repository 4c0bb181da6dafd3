"""Keeps an Attach stream open to some replica, on a thread of its own."""

import contextlib
import math
import os
import queue
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from watchbill._shared.addresses import parse_address
from watchbill._shared.backoff import Backoff
from watchbill.runner.job_end import JobEnd
from watchbill.runner.v1 import runner_pb2 as pb

if TYPE_CHECKING:  # A pool's runners do without grpcio.
    import grpc

_FIRST_ANSWER_SECONDS = 20.0
_CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
    # A node given to a warm slot on a lost replica waits for the sum of these two.
    ("grpc.keepalive_time_ms", 6_000),
    ("grpc.keepalive_timeout_ms", 6_000),
    ("grpc.http2.ping_timeout_ms", 6_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.bdp_probe", 0),
    # Despite its name, this is how long connecting may take.
    ("grpc.min_reconnect_backoff_ms", 5_000),
]

Outbox = queue.SimpleQueue[pb.AttachRequest | None]


class Received(NamedTuple):
    response: pb.AttachResponse
    reply: Callable[[pb.AttachRequest], None]
    """Sends on the stream that the response came by, and on no later one."""


class StreamEnded:
    """Marks a stream's end. It comes after that stream's responses, and before the next's."""


class ServiceConnection:
    """Passes responses to `deliver`, and sends the latest report again on each new stream."""

    START_WAITS = 0.0
    """Seconds before a start is reported. A command that ends within them costs one write less."""

    def __init__(
        self,
        ticket: pb.Ticket,
        hello: pb.Hello,
        job_end: JobEnd,
        deliver: Callable[[Received | StreamEnded], None],
    ) -> None:
        self._ticket, self._hello, self._deliver = ticket, hello, deliver
        self._job_end = job_end
        self._lock = threading.Lock()
        self._outbox: Outbox | None = None
        self._replicas: list[str] = []
        self.server = ""
        """The replica that answered last."""
        self.disconnected_at: float | None = time.monotonic()
        self.last_error = "no answer"
        threading.Thread(target=self._reconnect_forever, daemon=True).start()

    def report(self, report: pb.Report) -> None:
        with self._lock:
            if report != self._hello.report:
                self._hello.report.CopyFrom(report)
                if self._outbox and report.phase:
                    self._outbox.put(pb.AttachRequest(report=report))

    def hello(self) -> pb.Hello:
        """Returns what a new stream would start with, which includes the latest report."""
        with self._lock:
            return pb.Hello.FromString(self._hello.SerializeToString())

    def live_servers(self) -> list[str]:
        return list(dict.fromkeys([self.server, *self._replicas]))

    def _reconnect_forever(self) -> None:
        backoff, servers = Backoff(0.05, 1.0), list(self._ticket.servers)
        while True:
            for server in servers:
                if self._attach(server) > 1:
                    backoff.reset()
            time.sleep(backoff.fail() * (0.5 + os.urandom(1)[0] / 510))
            servers = self._servers()

    def _servers(self) -> list[str]:
        listed = _listed_in(self._ticket.address_file or self._ticket.client_file)
        known = [*listed, *self._replicas, *self._ticket.servers]
        # The replica that has just failed us goes last.
        return sorted(dict.fromkeys(known), key=lambda server: server == self.server)

    def _attach(self, server: str) -> float:
        """Reads one stream to its end. Returns for how many seconds it was connected."""
        outbox: Outbox = queue.SimpleQueue()
        with self._lock:
            if (left := self._job_end.at - time.monotonic()) < math.inf:
                self._hello.time_left.FromMilliseconds(round(left * 1000))
            outbox.put(pb.AttachRequest(hello=self._hello))
            self._outbox = outbox
        began = time.monotonic()
        try:
            self._exchange(server, outbox)
        except Exception as error:  # Such as a host that is out of threads, which may be transient.
            self.last_error = f"{server} could not be called: {error!r}"
        with self._lock:
            self._outbox = None
        outbox.put(None)
        if self.disconnected_at is not None:
            return 0
        self.disconnected_at = time.monotonic()
        self._deliver(StreamEnded())
        return self.disconnected_at - began

    def _exchange(self, server: str, outbox: Outbox) -> None:
        """Sends the outbox and takes responses until the stream ends, and notes why it did."""
        import grpc

        try:
            with self._channel(server) as channel:
                self._follow(server, channel, outbox)
            self.last_error = f"{server} ended the stream"
        except grpc.RpcError as error:
            self.last_error = f"{server} gave {error.code().name}: {error.details()}"

    def _on_response(self, server: str, response: pb.AttachResponse, outbox: Outbox) -> None:
        self.server, self.disconnected_at = server, None
        if response.HasField("servers"):
            self._replicas = list(response.servers.addresses)
        else:
            self._deliver(Received(response, outbox.put))

    def _follow(self, server: str, channel: "grpc.Channel", outbox: Outbox) -> None:
        call = channel.stream_stream(
            "/watchbill.runner.v1.RunnerService/Attach",
            request_serializer=pb.AttachRequest.SerializeToString,
            response_deserializer=pb.AttachResponse.FromString,
        )(
            iter(outbox.get, None),
            metadata=(("authorization", f"Bearer {self._ticket.credential}"),),
        )
        timer = threading.Timer(_FIRST_ANSWER_SECONDS, call.cancel)
        timer.start()
        try:
            for response in call:
                timer.cancel()
                self._on_response(server, response, outbox)
        finally:
            timer.cancel()

    def _channel(self, server: str) -> "grpc.Channel":
        import grpc

        if self._ticket.insecure:
            return grpc.insecure_channel(f"dns:///{server}", _CHANNEL_OPTIONS)
        credentials = grpc.ssl_channel_credentials(self._ticket.ca or None)
        return grpc.secure_channel(f"dns:///{server}", credentials, _CHANNEL_OPTIONS)


def _listed_in(path: str) -> list[str]:
    """Returns the addresses in an address file or a client.json, whose token is not for runners."""
    import json

    with (
        contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError),
        open(path, "rb") as file,
    ):
        settings = json.load(file)
        listed = [settings["server"], *settings.get("replicas", ())]
        return [str(parse_address(address)) for address in listed]
    return []
