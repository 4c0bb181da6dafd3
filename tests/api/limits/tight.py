"""The limits of the fixture `tight`."""

SETTINGS = {"calls_per_second": 30, "streams": 16}
LOWERED = {
    "TOKENS": 40,
    "NODES_PER_REQUEST": 20,
    "LIVE_NODES": 30,
    "PRECANCELLED_REQUESTS": 3,
    "PAGE_SIZE": 7,
    "FIRST_MESSAGE_SECONDS": 2,
}
