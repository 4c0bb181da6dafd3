"""Prints an app's ready supervisors on each change: watch.py ETCD_HOST:PORT APP"""

import contextlib
import json
import sys

import etcd3

endpoint, app = sys.argv[1:]
host, port = endpoint.rsplit(":", 1)
etcd = etcd3.client(host, port)
prefix = f"watchbill/members/{app}/supervisor/ready/"
addresses = {}


def note(key, value):
    """A deleted key has an empty value, and anyone may have written a malformed one."""
    addresses.pop(key, None)
    with contextlib.suppress(ValueError, LookupError, TypeError):
        addresses[key] = str(json.loads(value)["Addr"])


def show():
    print(json.dumps(sorted(addresses.values())), flush=True)


listed = etcd.get_prefix_response(prefix)
for pair in listed.kvs:
    note(pair.key, pair.value)
show()

# Watching from the list's revision misses nothing in between.
events, _ = etcd.watch_prefix(prefix, start_revision=listed.header.revision + 1)
for event in events:
    note(event.key, event.value)
    show()
