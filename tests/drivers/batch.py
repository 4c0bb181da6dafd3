"""Makes batch drivers from config text, for tests that call no scheduler."""

from watchbill_server.config import load_config
from watchbill_server.drivers import Job, Site

TAG = "wb-a-b-c-d"


def driver_from(folder, name, queue="", cluster=""):
    text = f'[clusters.hpc]\ndriver = "{name}"\n{cluster}\n[clusters.hpc.queues.main]\n{queue}'
    (folder / "config.toml").write_text(text)
    config = load_config(folder / "config.toml").clusters["hpc"]
    return config.driver(Site("hpc", "wb-a-b-", folder, config.options, config.queues))


def job(queue="main", **fields):
    return Job(TAG, "demo", queue, "the-ticket", **fields)


def directives(rendering):
    lines = rendering.script.splitlines()
    return [
        line.split(" ", 1)[1] for line in lines if line.startswith(("#SBATCH ", "#$ ", "#PBS "))
    ]
