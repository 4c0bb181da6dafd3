"""Environments outside the checkout, as users make them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import tomli
from packaging.requirements import Requirement

CHECKOUT = Path(__file__).parents[3]
PROJECT = tomli.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
OLDEST_PYTHON = CHECKOUT / ".envs/python3.10/bin/python"
NEWEST_PYTHON = CHECKOUT / ".envs/python3.14/bin/python"
UV = Path(sys.executable).with_name("uv")


def run(*command, check=True, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def source_files():
    """Those that are committed, or would be."""
    listed = run(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT
    )
    return {name for name in listed.stdout.split("\0") if (CHECKOUT / name).is_file()}


def lower_bounds(requirements):
    return {
        requirement.name: specifier.version
        for requirement in map(Requirement, requirements)
        for specifier in requirement.specifier
        if specifier.operator == ">="
    }


def pinned(bounds):
    return [f"{name}=={version}" for name, version in bounds.items()]


class Install:
    def __init__(self, folder, python):
        self.folder, self.python = folder, folder / "venv/bin/python"
        run(UV, "venv", "--python", python, folder / "venv")
        path = [one for one in os.get_exec_path() if not shutil.which("etcd", path=one)]
        ignored = ("WATCHBILL_", "PYTHON", "PYTEST_", "VIRTUAL_ENV")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(ignored)}
        self.env["PATH"] = os.pathsep.join([str(self.python.parent), *path])
        self.env["WATCHBILL_STATE_DIR"] = str(folder / "state")

    def add(self, *requirements):
        run(UV, "pip", "install", "--python", self.python, *requirements, cwd=self.folder)
        return self

    def versions(self):
        listed = run(UV, "pip", "list", "--format=json", "--python", self.python).stdout
        return {package["name"]: package["version"] for package in json.loads(listed)}

    def run(self, *command, check=True, **env):
        return run(*command, check=check, cwd=self.folder, env=self.env | env)
