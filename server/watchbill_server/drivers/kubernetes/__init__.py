"""Runs each rank as a pod."""

from watchbill_server.drivers.kubernetes.driver import KubernetesDriver

__all__ = ["KubernetesDriver"]
