"""Tells a distributed program where its supervisors are, and gets it workers.

Names are imported on first use, so that the runner and the command line start quickly.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from watchbill._exports import *  # noqa: F403

    __version__: str
else:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("watchbill")
        # `from watchbill import runner` asks here before it looks for a submodule.
        if name == "__all__" or name[0].isupper() or name.endswith("_cluster_backend"):
            exports = importlib.import_module("watchbill._exports")
            if name == "__all__" or name in exports.__all__:
                return getattr(exports, name)
        raise AttributeError(f"module 'watchbill' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "__version__"]
