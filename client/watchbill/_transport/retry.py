"""Decides whether and when a failed call or stream is tried again, and on which replica."""

import asyncio
import logging
import math
import random
import time

from watchbill import _errors as errors
from watchbill._shared.backoff import Backoff
from watchbill._transport.channels import Channel, Channels, closed_error
from watchbill._transport.grpc_errors import add_to_message

log = logging.getLogger("watchbill")


class Retries:
    """Tries the replicas in turn for one call or stream, and backs off after each failed round."""

    def __init__(self, channels: Channels, wait_for_service: float, outage_timeout: float) -> None:
        self.backoff = Backoff(first=0.05, longest=1.0)
        self.outage_timeout = outage_timeout
        self.is_resuming = False
        self._channels, self._wait_for_service = channels, wait_for_service
        self._channel: Channel | None = None
        self._errors_in_round: list[errors.WatchbillError] = []
        self._was_served = self._has_begun = False
        self._began = self._failing_since = time.monotonic()
        self._last_break = -math.inf

    def channel(self) -> Channel:
        self._channel = self._channels.best()
        return self._channel

    def succeeded(self) -> None:
        self.backoff.reset()
        self._errors_in_round = []
        self.is_resuming = self._was_served = self._has_begun = True

    async def after(self, error: errors.WatchbillError) -> None:
        """Waits until the next attempt is due, or raises if `error` is final or time is up."""
        if self._channels.is_closed:
            raise closed_error() from None
        if isinstance(error, errors.AuthenticationError) and await self._channels.refresh():
            return
        if not self._is_retryable(error):
            raise error
        log.debug("trying again: %s", error)
        if self._channel is not None:
            self._channels.demote(self._channel)
        now = time.monotonic()
        if not self.backoff.failures and not self._errors_in_round:
            self._failing_since = now
        was_served, self._was_served = self._was_served, False
        if was_served and error.reason != "NO_ANSWER":
            # A broken stream is opened again at once, unless it keeps breaking.
            if now - self._last_break < self.backoff.first:
                await asyncio.sleep(self.backoff.first)
            self._last_break = time.monotonic()
            return
        self._errors_in_round.append(error)
        if len(self._errors_in_round) >= self._channels.count:
            await self._end_round()

    def _is_retryable(self, error: errors.WatchbillError) -> bool:
        if isinstance(error, errors.ResourceExhaustedError):
            # A full store has recorded no request, but a hold that has begun must outlast it.
            return self._has_begun if error.reason == "STORE_FULL" else self.is_resuming
        # The client is open, so a ClosedError is about a channel that has just been replaced.
        return isinstance(
            error, errors.UnavailableError | errors.ConfigurationError | errors.ClosedError
        )

    async def _end_round(self) -> None:
        failures, self._errors_in_round = self._errors_in_round, []
        if self._channels.have_connected:
            deadline = self._failing_since + self.outage_timeout
        elif all(isinstance(failure, errors.ConfigurationError) for failure in failures):
            deadline = -math.inf
        else:
            deadline = self._began + self._wait_for_service
        if (left := deadline - time.monotonic()) <= 0:
            if await self._channels.refresh():
                return
            await self._channels.rest()
            raise _most_informative(failures)
        await asyncio.sleep(min(left, self.backoff.fail() * random.uniform(0.5, 1)))
        await self._channels.refresh()


def _most_informative(failures: list[errors.WatchbillError]) -> errors.WatchbillError:
    """Picks the error to raise, preferring that of a replica that answered."""
    failure = min(failures, key=lambda each: each.reason in ("NOT_RUNNING", "NO_ANSWER"))
    if len(failures) > 1:
        add_to_message(failure, f"None of the {len(failures)} replicas could serve the call")
    return failure
