"""Keeps each cluster's pending nodes in line, so that finding the first costs little."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

from watchbill_server.records.records_pb2 import NodeRecord, RequestRecord
from watchbill_server.store.tables import Row, Table


class PendingNodes:
    def __init__(
        self,
        nodes: Table[NodeRecord],
        requests: Table[RequestRecord],
        line_of: Callable[[NodeRecord], tuple[str, str] | None],
    ) -> None:
        """`line_of` gives a pending node's cluster and request key."""
        self._requests, self._line_of = requests, line_of
        self._lines: dict[str, dict[str, dict[str, NodeRecord]]] = defaultdict(dict)
        """By cluster, request key and node id."""
        self._unsorted: set[str] = set()
        """Clusters and request keys. Sorting waits for a reader, when the request is cached too."""
        nodes.observers.append(self)

    def any_in(self, cluster: str) -> bool:
        return bool(self._lines.get(cluster))

    def by_request(self, cluster: str) -> Iterator[tuple[RequestRecord, Collection[NodeRecord]]]:
        """Yields the requests that are not ending, oldest first, with their nodes by index."""
        requests, lines = self._requests.rows, self._lines[cluster]
        if cluster in self._unsorted:
            self._unsorted.remove(cluster)
            keys = sorted(lines, key=lambda key: requests[key].created)
            lines = self._lines[cluster] = {key: lines[key] for key in keys}
        for key in lines:
            if key in self._unsorted:
                self._unsorted.remove(key)
                lines[key] = dict(sorted(lines[key].items(), key=lambda item: item[1].index))
            if not requests[key].value.ending.reason:
                yield requests[key].value, lines[key].values()

    def replace(self, old: Row[NodeRecord] | None, new: Row[NodeRecord] | None) -> None:
        if new and (line := self._line_of(new.value)):
            cluster, key = line
            if not (nodes := self._lines[cluster].setdefault(key, {})):
                self._unsorted.add(cluster)
            elif new.id not in nodes and next(reversed(nodes.values())).index > new.value.index:
                self._unsorted.add(key)
            nodes[new.id] = new.value
        elif old and (line := self._line_of(old.value)):
            cluster, key = line
            del self._lines[cluster][key][old.id]
            if not self._lines[cluster][key]:
                del self._lines[cluster][key]
                self._unsorted.discard(key)
