"""Makes and reads the tags by which jobs are found in their scheduler after a crash.

A tag reads wb-<installation>-<cluster>-<epoch>-<job>, and is the id of the job's record.
"""

import hashlib
import re
import secrets

from watchbill_server.records.records_pb2 import Installation

# No vowels, so that no id spells a word, and nothing that is easily misread.
_ALPHABET = "23456789bcdfghjkmnpqrstvwxz"
_ANY_TAG = re.compile(r"wb-([a-z0-9]{10})-[0-9a-f]{6}(-[a-z0-9]{4}-[a-z0-9]{10})?")


def random_id(length: int) -> str:
    return "".join(secrets.choice(_ALPHABET) for _ in range(length))


def cluster_id(installation: Installation, cluster: str) -> str:
    return f"{installation.id}-{hashlib.sha256(cluster.encode()).hexdigest()[:6]}"


def tag_prefix(installation: Installation, cluster: str) -> str:
    return f"wb-{cluster_id(installation, cluster)}-"


def new_tag(installation: Installation, cluster: str) -> str:
    return f"{tag_prefix(installation, cluster)}{installation.epoch}-{random_id(10)}"


def is_foreign(installation: Installation, tag: str) -> bool:
    """Whether it is the tag of another installation's job, or of one of its clusters."""
    match = _ANY_TAG.fullmatch(tag)
    return match is not None and match[1] != installation.id


def is_of_this_epoch(installation: Installation, tag: str) -> bool:
    return tag.split("-")[-2] == installation.epoch


def is_of_another_epoch(installation: Installation, cluster: str, text: str) -> bool:
    """Whether any text is the tag of a job that the cluster had before a restore."""
    is_ours = _ANY_TAG.fullmatch(text) and text.startswith(tag_prefix(installation, cluster))
    return bool(is_ours) and not is_of_this_epoch(installation, text)
