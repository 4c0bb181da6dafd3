"""A node provider for Ray's autoscaler. Run as a program, it starts a head that uses it."""

__all__ = ["WatchbillNodeProvider"]

if __name__ == "__main__":
    # Ray reads its variables on import, so the head must set them first.
    from watchbill.integrations._ray.head import main

    main(prog_name="python -m watchbill.integrations.ray")
else:
    from watchbill.integrations import _versions

    _versions.RAY.check()
    from watchbill.integrations._ray.provider import WatchbillNodeProvider
