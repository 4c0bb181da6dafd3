"""A user's Ray program. Each line of its input calls a function, and is answered by one line."""

import json
import os
import sys
import time
from pathlib import Path

import ray
from click.testing import CliRunner
from ray.scripts.scripts import status as status_command

FOLDER = Path.cwd()
tasks = {}


@ray.remote(max_retries=-1)
def held(name):
    context = ray.get_runtime_context()
    [node] = [node for node in ray.nodes() if node["NodeID"] == context.get_node_id()]
    place = {
        "node": os.environ["WATCHBILL_NODE_ID"],
        "ip": node["NodeManagerAddress"],
        "resources": node["Resources"],
        "labels": node["Labels"],
        "env": {key: os.environ.get(key) for key in ("SLURM_JOB_ID", "GIVEN", "PREPARED")},
    }
    draft = FOLDER / f"{name}-{place['node']}-{os.getpid()}.draft"
    draft.write_text(json.dumps(place))
    draft.rename(draft.with_suffix(".json"))
    while not (FOLDER / name).exists():
        time.sleep(0.1)
    return name


def submit(name, options):
    tasks[name] = held.options(**options).remote(name)


def result(name):
    return ray.get(tasks.pop(name), timeout=120)


def cancel(name):
    ray.cancel(tasks.pop(name))


def status():
    """What `ray status` prints, without the seconds that a new process takes."""
    return CliRunner().invoke(status_command, catch_exceptions=False).output


answers, sys.stdout = sys.stdout, sys.stderr
ray.init()
for line in sys.stdin:
    function, *args = json.loads(line)
    print(json.dumps(globals()[function](*args)), file=answers, flush=True)
