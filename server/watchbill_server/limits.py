"""Fixed limits of size and count. A template's are in `watchbill._convert.template_fields`.

A call that is past a limit is refused at once, and nothing is recorded. The message names the field
and the limit, and the reason is `LIMIT_EXCEEDED` unless the table gives another. Each queue has
[limits of its own](docs/service.md) too.

Text is counted in UTF-8, plus one byte for each word, name and value.
"""

MESSAGE_BYTES = 2**20
"""A message to the service. gRPC itself refuses a larger one, with `RESOURCE_EXHAUSTED`. The
service's own messages stay under gRPC's default of 4 MiB.
"""
LABELS = 64
"""A member's labels."""
LABEL_BYTES = 8 * 2**10
"""The names and values of a member's labels, together."""
WARM_SLOTS = 1000
"""Warm slots in a queue. `serve` refuses a config with more."""
REQUEST_ID_BYTES = 128
"""A request's or a session's id."""
TEMPLATES_PER_APP = 64
"""Templates in an app."""
APP_VERSIONS = 10
"""Versions in an app's history. Older ones are forgotten."""
NODES_PER_REQUEST = 10_000
"""Nodes in a request."""
RANKS_PER_SET = 2048
"""Ranks in a node set."""
ANNOTATIONS = 8192
"""A node set's annotations."""
ANNOTATION_BYTES = 256 * 2**10
"""The keys and values of a node set's annotations, together."""
LIVE_NODES = 100_000
"""Live nodes in all apps."""
PRECANCELLED_REQUESTS = 10_000
"""Releases of unknown request ids, in 10 minutes."""
WATCH_BACKLOG = 200_000
"""Changed records that a watcher has not read. Past it, the watch ends with `WATCH_BEHIND`. Below
it, a slow watcher gets one update with the latest state, and a slow log reader reads on from the
log's files. Neither holds up a node or another client.
"""
XDS_TARGETS = 1000
"""Targets of one [xDS client](docs/traffic.md)."""
BLOCKING_QUERY_SECONDS = 600
"""The `wait` of an HTTP query for members."""
TOKENS = 10_000
"""Tokens, expired ones included."""
HOSTS = 10_000
"""Hosts in all pools."""
OFFER_BYTES = 16 * 2**10
"""What a host offers to a pool, with its resources and the names of its GPUs."""
SIGN_INS_PER_TOKEN = 100
"""A token's dashboard links and sign-ins. Past it, the next to expire is ended."""
LINK_SECONDS = 300
"""The life of a dashboard link. Later it gives `TOKEN_INVALID`."""
SIGN_IN_SECONDS = 12 * 3600
"""The life of a dashboard sign-in. Later it gives `TOKEN_INVALID`."""
MEMBER_VALUE_BYTES = 64 * 2**10
"""A member's key and value, written straight to etcd. A larger one is skipped, and counted in
`watchbill status`.
"""
HEALTH_WATCH_BYTES = 1024
"""The request of a gRPC health watch."""
FIRST_MESSAGE_SECONDS = 10
"""The wait for a stream's first message. The stream then ends with `INVALID_ARGUMENT`."""
BURST_SECONDS = 10
"""A burst may hold this many seconds' worth of calls, at either rate of calls. Past it, calls get
`RATE_LIMITED`.
"""
EVENT_BYTES = 16 * 2**10
"""A published event's `message` and `data`."""
KEPT_EVENT_BYTES = 128 * 2**20
"""All events on record, together. The oldest are forgotten."""
PAGE_SIZE = 1000
"""Entries on a page of a list. The rest are on the next page."""
LOG_TAIL_BYTES = 2 * 2**10
"""A node's `log_tail`. Older output is left out."""
ARCHIVED_LOG_BYTES = 64 * 2**10
"""With no shared folder, the [log](docs/logs.md) of an ended node. The oldest output is dropped,
except for those who are reading it.
"""
TEMPLATES_IN_METRICS = 1000
"""Templates with labels of their own in `/metrics`. The rest are added up."""
