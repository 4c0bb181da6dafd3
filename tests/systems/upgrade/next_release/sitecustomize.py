"""On PYTHONPATH, this makes the installed watchbill a later release, which has one more field.

It does what CONTRIBUTING.md lists for a template's field, `colour`, which runners are sent too.
Only the Python types are left as they are.
"""

from types import SimpleNamespace
from unittest import mock

from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto

EXTENDED = ("Template", "RequestWorkerRequest", "RequestWorkersRequest", "Assignment")
pool = descriptor_pool.Default()


def add_extended(serialized):
    file = FileDescriptorProto.FromString(serialized)
    for message in file.message_type:
        if message.name in EXTENDED:
            message.field.add(
                name="colour", number=999, type=Field.TYPE_STRING, label=Field.LABEL_OPTIONAL
            )
    return pool.AddSerializedFile(file.SerializeToString())


with mock.patch.object(
    descriptor_pool, "Default", lambda: SimpleNamespace(AddSerializedFile=add_extended)
):
    from watchbill.runner.v1 import runner_pb2  # noqa: F401
    from watchbill.v1 import app_pb2, cluster_pb2  # noqa: F401

from watchbill._convert import template_fields as table  # noqa: E402

table.FIELDS["colour"] = table.Field(str.strip, slot_must_match=False)
