"""One network namespace a host, all routed through the box's own, where packets can be dropped."""

import contextlib
import itertools
import subprocess
import threading
from collections import Counter
from pathlib import Path

ETCD = ("etcd0", "etcd1", "etcd2")
REPLICAS = ("replica0", "replica1", "replica2")
CLIENTS = ("client0", "client1")
WORKERS = "workers"
HOSTS = (*ETCD, *REPLICAS, *CLIENTS, WORKERS)

_RULES = """
table ip faults {
    set dropped { type ipv4_addr . ipv4_addr; }
    set refused { type ipv4_addr . ipv4_addr; }
    chain forward {
        type filter hook forward priority 0;
        ip saddr . ip daddr @refused ip protocol tcp reject with tcp reset
        ip saddr . ip daddr @dropped drop
    }
}
"""


def ip_of(host):
    return f"10.77.{HOSTS.index(host)}.2"


def on(host, *command):
    return ["ip", "netns", "exec", host, *map(str, command)]


def one_way(senders, receivers):
    return [pair for pair in itertools.product(senders, receivers) if pair[0] != pair[1]]


def both_ways(these, those):
    return one_way(these, those) + one_way(those, these)


class Network:
    """The tests' own process is the router, so it reaches every host whatever is cut."""

    def __init__(self):
        if not Path("/run/watchbill-box").exists():
            raise RuntimeError("These tests change the network. Run them by `make test-faults`.")
        self._lock = threading.Lock()
        self._links = {"dropped": Counter(), "refused": Counter()}
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        _feed(["ip", "-batch", "-"], "link set lo up")
        for number, host in enumerate(HOSTS):
            router = f"10.77.{number}.1"
            _feed(
                ["ip", "-batch", "-"],
                f"netns add {host}",
                f"link add name {host} type veth peer name eth0 netns {host}",
                f"address add {router}/24 dev {host}",
                f"link set {host} up",
            )
            _feed(
                ["ip", "-netns", host, "-batch", "-"],
                "link set lo up",
                f"address add {ip_of(host)}/24 dev eth0",
                "link set eth0 up",
                f"route add default via {router}",
            )
        _feed(["nft", "-f", "-"], _RULES)

    def dropping(self, links):
        """Silently drops the packets of each (sender, receiver) for the block."""
        return self._applying("dropped", Counter(links))

    def refusing(self, links):
        """Resets the connections that send anything during the block."""
        return self._applying("refused", Counter(links))

    def pids(self):
        """Every process on any host."""
        listings = (subprocess.check_output(["ip", "netns", "pids", host]) for host in HOSTS)
        return [int(pid) for listing in listings for pid in listing.split()]

    @contextlib.contextmanager
    def _applying(self, name, links):
        self._change(name, Counter.update, links)
        try:
            yield
        finally:
            self._change(name, Counter.subtract, links)

    def _change(self, name, operation, links):
        with self._lock:
            operation(self._links[name], links)
            additions = (
                f"add element ip faults {name} {{ {ip_of(sender)} . {ip_of(receiver)} }}"
                for sender, receiver in +self._links[name]
            )
            _feed(["nft", "-f", "-"], f"flush set ip faults {name}", *additions)


def _feed(command, *lines):
    subprocess.run(command, input="\n".join(lines) + "\n", text=True, check=True)
