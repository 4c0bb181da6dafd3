"""Installs one of conda-forge's Pythons: install_python.py VERSION FOLDER."""

import asyncio
import os
import sys

import rattler


async def install(version: str, prefix: str) -> None:
    machine = rattler.VirtualPackage.detect()
    specs = [f"python {version}.*"]
    packages = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
    await rattler.install(packages, os.path.abspath(prefix), show_progress=False)
    os._exit(0)  # Its threads can crash an interpreter that is shutting down.


asyncio.run(install(*sys.argv[1:]))
