"""Counts primes on up to two workers, which come when there is work and go afterwards."""

import math

from distributed import Client

from watchbill.integrations.dask import WatchbillCluster


def count_primes(numbers: range) -> int:
    return sum(all(n % d for d in range(2, math.isqrt(n) + 1)) for n in numbers if n > 1)


with WatchbillCluster(cores=1, memory="1GiB") as cluster, Client(cluster) as client:
    cluster.adapt(maximum=2)
    parts = [range(start, start + 10_000) for start in range(0, 100_000, 10_000)]
    total = client.submit(sum, client.map(count_primes, parts)).result()
    print(f"There are {total:,} primes below 100,000")
