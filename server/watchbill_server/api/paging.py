"""Keeps lists and watch updates within the message size that clients accept."""

import base64
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

from google.protobuf.message import Message

from watchbill_server import limits
from watchbill_server.api import validation

T = TypeVar("T")
M = TypeVar("M", bound=Message)

_DEFAULT_PAGE_SIZE = 500
_MOST_BYTES = 3 * 2**19


class PagedRequest(Protocol):
    page_size: int
    page_token: str


def page(
    request: PagedRequest, items: Iterable[T], key: Callable[[T], str], show: Callable[[T], M]
) -> tuple[list[M], str]:
    """Sorts a short list by `key`, and returns one page of it and the next page's token."""
    keyed = sorted(((key(item), item) for item in items), key=lambda pair: pair[0])
    return ordered_page(request, lambda after: (one for one in keyed if one[0] > after), show)


def ordered_page(
    request: PagedRequest,
    items_after: Callable[[str], Iterable[tuple[str, T]]],
    show: Callable[[T], M],
) -> tuple[list[M], str]:
    """Returns a page and the next token. A token is the last key, so any replica accepts it."""
    if request.page_size < 0:
        raise validation.invalid("page_size", "it is negative; give 0 for the default")
    size = min(request.page_size or _DEFAULT_PAGE_SIZE, limits.PAGE_SIZE)
    try:
        after = base64.b64decode(request.page_token, b"-_", validate=True).decode()
    except ValueError:
        raise validation.invalid(
            "page_token", "give a list's next_page_token, or nothing"
        ) from None
    chosen = list(itertools.islice(items_after(after), size + 1))
    shown = next(parts(show(item) for _, item in chosen[:size]))
    if len(shown) == len(chosen):
        return shown, ""
    return shown, base64.urlsafe_b64encode(chosen[len(shown) - 1][0].encode()).decode()


def parts(messages: Iterable[M]) -> Iterator[list[M]]:
    """Splits messages into lists that each fit one response. Yields at least one, even empty."""
    part: list[M] = []
    size = 0
    for message in messages:
        if part and size + message.ByteSize() > _MOST_BYTES:
            yield part
            part, size = [], 0
        part.append(message)
        size += message.ByteSize()
    yield part
