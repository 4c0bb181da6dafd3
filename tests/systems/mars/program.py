"""A user's program. It runs in a framework's environment, and keeps one session throughout.

Each line of its input names a function and its arguments, and is answered by one line of JSON.
"""

import asyncio
import importlib
import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

framework, supervisor = sys.argv[1:]
if framework == "xorbits":
    import xorbits
    import xorbits.numpy as mt
    import xorbits.pandas as md

    xorbits.init(supervisor)
    package = "xorbits._mars"
else:
    import mars
    import mars.dataframe as md
    import mars.tensor as mt

    mars.new_session(supervisor)
    package = "mars"
remote = importlib.import_module(f"{package}.remote")
cluster = importlib.import_module(f"{package}.services.cluster")
loop = asyncio.new_event_loop()
running = []


def tensor():
    """The same product, by the framework and by NumPy."""
    data = np.random.default_rng(1).random((40, 30))
    chunked = mt.array(data, chunk_size=20)
    return (chunked @ chunked.T).sum(axis=0).to_numpy().tolist(), (data @ data.T).sum(0).tolist()


def dataframe():
    """The same sums by group, by the framework and by pandas."""
    random = np.random.default_rng(2)
    data = pd.DataFrame({"key": random.integers(5, size=300), "n": random.integers(99, size=300)})
    sums = md.DataFrame(data, chunk_size=100).groupby("key").sum().to_pandas()
    return sums["n"].to_dict(), data.groupby("key").sum()["n"].to_dict()


def task(folder, number):
    """Says where it runs, and holds its slot until the gate opens."""
    place = {"address": os.environ["WATCHBILL_ADDRESS"], "pid": os.getpid()}
    Path(folder, f"{number}.tmp").write_text(json.dumps(place))
    os.rename(Path(folder, f"{number}.tmp"), Path(folder, f"{number}.json"))
    while not Path(folder, "gate").exists():
        time.sleep(0.05)
    return number**2


def start_tasks(folder, count):
    tasks = remote.ExecutableTuple([remote.spawn(task, (folder, n)) for n in range(count)])
    running.append((tasks, tasks.execute(wait=False, show_progress=False)))


def finish_tasks():
    tasks, execution = running.pop()
    execution.result()
    return tasks.fetch()


def api(method, *args):
    async def call():
        return await getattr(await cluster.ClusterAPI.create(supervisor), method)(*args)

    return loop.run_until_complete(call())


def workers():
    """Those to which Mars would send tasks."""
    return sorted(address for address, _ in api("get_all_bands"))


def wait_for_worker(address, timeout):
    async def listed():
        async for bands in (await cluster.ClusterAPI.create(supervisor)).watch_all_bands():
            if (address, "numa-0") in bands:
                return

    loop.run_until_complete(asyncio.wait_for(listed(), timeout))


def size(address):
    resource = api("get_all_bands")[address, "numa-0"]
    return resource.num_cpus, resource.mem_bytes


with open(os.environ["ANSWERS"], "w") as answers:
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        try:
            answer = {"result": globals()[name](*arguments)}
        except Exception as error:
            kinds = [f"{kind.__module__}.{kind.__name__}" for kind in type(error).__mro__]
            answer = {"error": str(error), "kinds": kinds}
        print(json.dumps(answer), file=answers, flush=True)
