"""Tells what a failed submit command means. Nothing here does I/O."""

import re
from dataclasses import dataclass

from watchbill_server.drivers import DriverError, NoAnswerError, RefusedError, TryLaterError, Wait
from watchbill_server.drivers.batch.shell import CommandResult

# A site's own plug-in has no fixed words.
_SITE_IS_CLOSED = r"(?i)\b(for|under|in|during|scheduled) maintenance\b|try again later"


class NotSentError(TryLaterError):
    """The command failed before it reached the scheduler."""


@dataclass(frozen=True)
class FailurePatterns:
    """Whole phrases of the scheduler's own, since a site's refusal may hold any single word."""

    not_sent: str
    no_answer: str
    at_limit: str
    closed: str
    unclear_statuses: range = range(124, 256)
    """Those that are not the command's own, as when it is killed."""

    def error_of(self, result: CommandResult) -> DriverError:
        text, message = (result.err + result.out).strip(), result.message
        if result.status <= 0 or result.status in self.unclear_statuses or not text:
            return DriverError(message)
        if re.search(self.not_sent, text):
            return NotSentError(message)
        if re.search(self.no_answer, text):
            return NoAnswerError(message)
        if re.search(self.at_limit, text):
            return TryLaterError(message, Wait.QUOTA)
        if re.search(self.closed, text) or re.search(_SITE_IS_CLOSED, text):
            return TryLaterError(message)
        return RefusedError(message)
