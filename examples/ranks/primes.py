"""Counts the primes below a limit. Each rank takes a share, and rank 0 adds the shares up.

watchbill request primes -n 3 --together -- python3 primes.py {leader_host} {leader_port} 1000000
"""

import math
import os
import socket
import sys
import time

PATIENCE = 60


def count_primes(numbers: range) -> int:
    is_prime = bytearray([1]) * len(numbers)
    for factor in range(2, math.isqrt(numbers.stop) + 1):
        first = max(factor, math.ceil(numbers.start / factor)) * factor - numbers.start
        is_prime[first::factor] = bytes(len(is_prime[first::factor]))
    return sum(is_prime)


def lead(address: tuple[str, int], size: int, own: int) -> int:
    """Hears every other rank's count, then tells each the total."""
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    with socket.create_server(address, family=family, backlog=size) as server:
        others = [server.accept()[0] for _ in range(size - 1)]
    total = own + sum(int(other.makefile().readline()) for other in others)
    for other in others:
        with other:
            other.sendall(b"%d\n" % total)
    return total


def follow(address: tuple[str, int], own: int) -> int:
    with connect(address) as leader:
        leader.sendall(b"%d\n" % own)
        return int(leader.makefile().readline())


def connect(address: tuple[str, int]) -> socket.socket:
    """The ranks start together, so the leader may not be listening yet."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return socket.create_connection(address)
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def main(leader_host: str, leader_port: str, limit: str) -> None:
    rank, size = int(os.environ["WATCHBILL_RANK"]), int(os.environ["WATCHBILL_SIZE"])
    start, stop = (max(2, int(limit) * edge // size) for edge in (rank, rank + 1))
    own = count_primes(range(start, stop))
    address = (leader_host, int(leader_port))
    total = lead(address, size, own) if rank == 0 else follow(address, own)
    print(f"I found {own} of the {total} primes below {limit}")


if __name__ == "__main__":
    main(*sys.argv[1:])
