"""A job's tag, which travels with it so that it can be found after a crash.

It reads wb-<installation>-<cluster>-<epoch>-<job>, and is the id of the job's record.
"""

import hashlib
import secrets

from watchbill_server.records.records_pb2 import Installation

# No vowels, so that no id spells a word, and nothing that is easily misread.
_ALPHABET = "23456789bcdfghjkmnpqrstvwxz"


def random_id(length: int) -> str:
    return "".join(secrets.choice(_ALPHABET) for _ in range(length))


def cluster_id(installation: Installation, cluster: str) -> str:
    return f"{installation.id}-{hashlib.sha256(cluster.encode()).hexdigest()[:6]}"


def tag_prefix(installation: Installation, cluster: str) -> str:
    return f"wb-{cluster_id(installation, cluster)}-"


def new_tag(installation: Installation, cluster: str) -> str:
    return f"{tag_prefix(installation, cluster)}{installation.epoch}-{random_id(10)}"


def is_of_this_epoch(installation: Installation, tag: str) -> bool:
    return tag.split("-")[-2] == installation.epoch
