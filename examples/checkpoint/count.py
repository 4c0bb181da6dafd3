"""Counts the primes below 1,800,000, slowly. On USR1 it saves its work, and later goes on from it.

python3 count.py FOLDER, where FOLDER is on a file system that all ranks share.
"""

import json
import math
import os
import signal
import sys
import threading
import time
from pathlib import Path

BLOCKS, BLOCK_SIZE = 36, 50_000
RANK, SIZE = int(os.environ["WATCHBILL_RANK"]), int(os.environ["WATCHBILL_SIZE"])
warned = threading.Event()


def count_primes(block: int) -> int:
    time.sleep(1)  # Stands for hours of work.
    numbers = range(max(2, block * BLOCK_SIZE), (block + 1) * BLOCK_SIZE)
    is_prime = bytearray([1]) * len(numbers)
    for factor in range(2, math.isqrt(numbers.stop) + 1):
        first = max(factor, math.ceil(numbers.start / factor)) * factor - numbers.start
        is_prime[first::factor] = bytes(len(is_prime[first::factor]))
    return sum(is_prime)


def load(folder: Path, rank: int) -> list[int]:
    path = folder / f"{rank}.json"
    return json.loads(path.read_text()) if path.exists() else []


def save(folder: Path, counts: list[int]) -> None:
    """Replaces the checkpoint in one step, so that a crash leaves the old one."""
    (folder / f"{RANK}.new").write_text(json.dumps(counts))
    (folder / f"{RANK}.new").replace(folder / f"{RANK}.json")


def main(folder: Path) -> int:
    signal.signal(signal.SIGUSR1, lambda *_: warned.set())
    folder.mkdir(exist_ok=True)
    counts = load(folder, RANK)
    print(f"attempt {os.environ['WATCHBILL_ATTEMPT']} has {len(counts)} blocks")
    for block in range(RANK, BLOCKS, SIZE)[len(counts) :]:
        counts.append(count_primes(block))
        print(f"block {block} is done")
        if warned.is_set():
            save(folder, counts)
            return 1  # Any status but 0 says that there is more to do.
    save(folder, counts)
    while RANK == 0:
        everyones = [count for rank in range(SIZE) for count in load(folder, rank)]
        if len(everyones) == BLOCKS:
            print(f"there are {sum(everyones)} primes")
            break
        if warned.is_set():
            return 1
        time.sleep(0.2)
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
