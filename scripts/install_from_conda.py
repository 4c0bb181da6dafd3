"""Makes a folder hold these packages of conda-forge: install_from_conda.py FOLDER SPEC..."""

import asyncio
import os
import sys

import rattler


async def install(prefix: str, *specs: str) -> None:
    machine = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
    await rattler.install(packages, os.path.abspath(prefix), show_progress=False)
    os._exit(0)  # Its threads can crash an interpreter that is shutting down.


asyncio.run(install(*sys.argv[1:]))
