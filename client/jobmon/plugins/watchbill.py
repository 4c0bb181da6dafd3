"""Where Jobmon looks for the cluster type `watchbill`.

`jobmon` and `jobmon.plugins` are namespace packages: an __init__.py in either would hide Jobmon.
Jobmon imports every plug-in in each of its processes, so this loads nothing until it is used.
"""

import importlib


def __getattr__(name: str) -> object:
    if not name.startswith("get_cluster_"):
        raise AttributeError(name)
    return getattr(importlib.import_module("watchbill.integrations.jobmon"), name)
