"""Installs from conda-forge, into the folder given, the tools that PATH lacks or has too old."""

import os
import re
import shutil
import subprocess
import sys

# The command that prints a version, the oldest that will do, and the packages that bring it.
TOOLS = [
    ("go version", (1, 26), ["go-nocgo >=1.26"]),
    ("javac -version", (17, 0), ["openjdk 17.*", "maven"]),
    ("mvn -version", (3, 8), ["openjdk 17.*", "maven"]),
    ("node --version", (20, 0), ["nodejs >=20"]),
    ("npm --version", (9, 0), ["nodejs >=20"]),
    ("grpcurl -version", (0, 0), ["grpcurl"]),
    ("jq --version", (1, 5), ["jq"]),
]


def is_usable(command, oldest):
    if not shutil.which(command.split()[0]):
        return False
    done = subprocess.run(command.split(), capture_output=True, text=True)
    version = re.search(r"(\d+)\.(\d+)", done.stdout + done.stderr)
    return done.returncode == 0 and tuple(map(int, version.groups() if version else "00")) >= oldest


def missing():
    return sorted({spec for *tool, specs in TOOLS if not is_usable(*tool) for spec in specs})


def main(prefix):
    # Installing replaces all that the folder holds, so it is asked for all that the machine lacks.
    specs = missing()
    os.environ["PATH"] = f"{prefix}/bin{os.pathsep}{os.environ['PATH']}"
    if specs and missing():
        print(f"Installing {', '.join(specs)} into {prefix}", flush=True)
        subprocess.run(
            [sys.executable, "scripts/install_from_conda.py", prefix, *specs], check=True
        )


if __name__ == "__main__":
    main(os.path.abspath(sys.argv[1]))
