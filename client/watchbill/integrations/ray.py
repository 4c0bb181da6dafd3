"""A node provider for Ray's autoscaler v2. Run as a program, it starts a head that uses it.

The head reads Ray's cluster config once, at its start. A type's `min_workers`, `max_workers`,
`resources` and `labels` are as in Ray. The top-level `max_workers` defaults to the sum over the
types, and `idle_timeout_minutes` to 5. `upscaling_speed` defaults to 1000, which leaves only Ray's
limit of ten new nodes a round.

A type's `node_config` takes the options of a request, and these:

- `cpu` and `gpus` are for the job, and set Ray's `CPU` and `GPU`. If they are left out, those
  resources set them. Default: 1 and 0.
- `memory` is for the job. Ray's object store gets 30% and its `memory` the rest, unless `resources`
  says otherwise. With no memory given, Ray sizes both by the whole host.
- `python` is the worker's interpreter. Default: the head's own path, or `python` with an `image`.
- `ray_args` is a list of further flags for the worker's `ray start`. It may hold placeholders.

The head sets these variables of Ray's, unless you have:

- `RAY_AUTOSCALER_RECONCILE_ALLOCATE_STATUS_TIMEOUT_S` to a year, so a queued job keeps its place.
- `RAY_AUTOSCALER_PENDING_NODE_IDLE_TIMEOUT_S` to 60, to cancel a queued job that nothing needs.
  Ray has it from 2.60.
- `RAY_AUTOSCALER_RECONCILE_TERMINATED_INSTANCE_GC_RETENTION_S` to 600, to forget failed launches
  sooner. Ray has it from 2.61.
- `RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S` to 0, so the head stops at once. Workers keep the default.

On INT, TERM or HUP, the head releases its nodes and exits with 1, as `ray start --block` does. If
it is killed, a new head at the same address takes over the nodes that are still queued. An
autoscaler that is run again finds all its nodes, but the counts in `ray status` then lag.
"""

__all__ = ["WatchbillNodeProvider"]

if __name__ == "__main__":
    # Ray reads its variables on import, so the head must set them first.
    from watchbill.integrations._ray.head import main

    main(prog_name="python -m watchbill.integrations.ray")
else:
    from watchbill.integrations import _versions

    _versions.RAY.check()
    from watchbill.integrations._ray.provider import WatchbillNodeProvider
