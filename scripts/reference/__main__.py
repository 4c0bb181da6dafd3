"""`make reference` writes the pages. With --check, this fails where one is stale instead.

Either way it fails if a public thing has no description.
"""

import argparse
import sys

from scripts.reference import cli, config, constants, protos, python
from scripts.reference.source import ROOT, undescribed

PAGES = {
    "app-file": config.app_file,
    "benchmarks": constants.benchmarks,
    "cli": cli.page,
    "config": config.page,
    "grpc": protos.page,
    "limits": constants.limits,
    "metrics": constants.metrics,
    "python": python.page,
    "reasons": constants.reasons,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change no file")
    only_checks = parser.parse_args().check
    problems = []
    for name, write in PAGES.items():
        path = ROOT / f"docs/reference/{name}.md"
        # The source writes its links from the repository's root.
        text = "\n\n".join(filter(None, write())).replace("](docs/reference/", "](")
        text = text.replace("](docs/", "](../") + "\n"
        if not only_checks:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            problems.append(f"docs/reference/{name}.md is stale; run `make reference`")
    problems += [f"{name} has no description; add one in the source" for name in undescribed]
    sys.exit("\n".join(dict.fromkeys(problems)) or None)


if __name__ == "__main__":
    main()
