"""A user's program, in Jobmon's environment: `program.py WORKFLOW.json`."""

import json
import sys
from pathlib import Path

from jobmon.client.api import Tool

plan = json.loads(Path(sys.argv[1]).read_text())
tool = Tool("tests")
tool.set_default_cluster_name("watchbill")
tool.set_default_compute_resources_from_dict("watchbill", {"queue": plan["queue"]})
workflow = tool.create_workflow(name=plan["name"])

made = {}
for name, options in plan["tasks"].items():
    template = tool.get_task_template(name, "n={n}; {line}", node_args=["n"], op_args=["line"])
    upstream = made.get(options.pop("after", None), [])
    options = {"max_attempts": 1, "upstream_tasks": upstream, **options}
    if "n" in options:
        made[name] = template.create_tasks(**options)
    else:
        made[name] = [template.create_task(name=name, n=0, **options)]
    workflow.add_tasks(made[name])

print("The workflow ended as", workflow.run(fail_fast=plan["fail_fast"]))
