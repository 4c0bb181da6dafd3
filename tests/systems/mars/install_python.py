"""Installs conda-forge's Python 3.10 into the folder given."""

import asyncio
import os
import sys

import rattler


async def install(prefix):
    machine = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], ["python 3.10.*"], virtual_packages=machine)
    await rattler.install(packages, prefix, show_progress=False)
    os._exit(0)  # Its threads can crash an interpreter that is shutting down.


asyncio.run(install(os.path.abspath(sys.argv[1])))
