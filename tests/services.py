"""Services that start quickly, and services with injected faults or shorter timers."""

import textwrap
from pathlib import Path

from tests import forkserver
from watchbill_server.testing import Service

# The default cluster, without its two warm runners.
NO_WARM_SLOTS = '\n[clusters.local]\ndriver = "local"\nqueues.default.total_nodes = 200\n'


class ForkedService(Service):
    """A Service that the fork server starts."""

    def _spawn(self, args, env, log):
        return forkserver.spawn(args, env=env, cwd=self._folder, stdout=log, stderr=log)


def patched(folder, constants=None, *, serve="", everywhere=""):
    """Returns the variables with which Python runs some code first. The code is kept in `folder`.

    `watchbill serve` gets the `constants`, as in {"limits.TOKENS": 40}, and runs `serve`. Every
    Python process runs `everywhere`, clients and runners too.
    """
    code = _PATCH.format(
        everywhere=everywhere, constants=constants or {}, serve=textwrap.indent(serve, 8 * " ")
    )
    site = Path(folder, "site")
    site.mkdir(parents=True, exist_ok=True)
    (site / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(site)}


_PATCH = """
import importlib, sys
try:
    exec({everywhere!r})
    if "serve" in sys.orig_argv:
        for path, value in {constants!r}.items():
            module, _, name = path.rpartition(".")
            module = importlib.import_module("watchbill_server." + module)
            getattr(module, name)
            setattr(module, name, value)
{serve}
except Exception as error:
    # Python would only warn, and the test would go on without its patch.
    sys.exit(f"The test's patch has failed: {{error!r}}")
"""
