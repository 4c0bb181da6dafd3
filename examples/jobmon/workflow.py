import tempfile
from pathlib import Path

from jobmon.client.api import Tool

tool = Tool("squares")
tool.set_default_cluster_name("watchbill")
tool.set_default_compute_resources_from_dict(
    "watchbill", {"queue": "local:default", "cores": 1, "memory": "1G", "runtime": "5m"}
)
square = tool.get_task_template(
    "square", "expr {n} '*' {n} > {folder}/{n}.square", node_args=["n"], op_args=["folder"]
)
gather = tool.get_task_template("gather", "cat {folder}/*.square > {folder}/all", ["folder"])

with tempfile.TemporaryDirectory(dir=".") as name:
    folder = Path(name).absolute()
    squares = square.create_tasks(n=[1, 2, 3], folder=folder)
    workflow = tool.create_workflow()
    workflow.add_tasks([*squares, gather.create_task(folder=folder, upstream_tasks=squares)])
    if workflow.run() != "D":
        raise SystemExit(workflow.get_errors())
    print("The squares are", *(folder / "all").read_text().split())
