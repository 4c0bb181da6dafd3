"""A client's use of apps: each comes up, is scaled up, updated, scaled down and deleted."""

from tests.systems.faults import commands
from watchbill import App, Template

STEPS = (("up", 1, 1), ("scale", 1, 2), ("up", 2, 2), ("scale", 2, 1), ("down", 2, 0))
"""Each call, with the version and the count that it leads to."""


async def take_step(client, call, folder, app, step):
    """After a crash of the client, it is called again with the same step."""
    verb, version, count = STEPS[step]
    about = {"app": app, "step": step, "version": version, "count": count}
    if verb == "up":
        command = commands.request(folder, f"kept-{app}-{version}")["command"]
        worker = Template(command=command, ready="started", count=count, update={"min_healthy": 0})
        await call("app_step", client.up(App(name=app, workers={"default": worker})), **about)
    elif verb == "scale":
        await call("app_step", client.scale(app, count), **about)
        if version == 2:
            await call("get_versions", client.get_app_history(app), app=app)
    else:
        await call("app_step", client.down(app), **about)
