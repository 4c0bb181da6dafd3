"""Reads the API's refusal of a pod that exceeds a ResourceQuota."""

import re

from lightkube.utils.quantity import parse_quantity


def may_fit(refusal: str, pods: int) -> bool:
    """Whether so many pods like the refused one would fit in the quota, if nothing else used it."""
    requested, limited = (_amounts(refusal, part) for part in ("requested", "limited"))
    # A job has one Secret, whatever its size.
    return all(
        amount * (1 if name.endswith("secrets") else pods) <= limited.get(name, 0)
        for name, amount in requested.items()
    )


def _amounts(refusal: str, part: str) -> dict[str, int]:
    match = re.search(rf"\b{part}: (\S+)", refusal)
    pairs = re.findall(r"([^,=]+)=([^,]+)", match[1] if match else "")
    return {name: int(1000 * (parse_quantity(amount) or 0)) for name, amount in pairs}
