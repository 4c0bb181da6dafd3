"""Pods as the API gives them."""

from tests.drivers.batch import TAG


def pod(
    rank=0, size=1, *, tag=TAG, host="node1", state=None, gated=False, gathered=False, **status
):
    annotations = {"watchbill/size": str(size), "watchbill/container": "worker"}
    container = {"name": "worker", "image": "", "imageID": "", "ready": False, "restartCount": 0}
    containers = [{**container, "state": state or {}}] if host and not gated else []
    return {
        "metadata": {
            "name": f"{tag}-{rank}",
            "namespace": "default",
            "resourceVersion": "2",
            "labels": {"watchbill/job": tag},
            "annotations": {**annotations, **({"watchbill/gathered": "yes"} if gathered else {})},
        },
        "spec": {
            "containers": [{"name": "worker"}],
            **({"nodeName": host} if host and not gated else {}),
            **({"schedulingGates": [{"name": "watchbill/turn"}]} if gated else {}),
        },
        "status": {"containerStatuses": containers, **status},
    }
