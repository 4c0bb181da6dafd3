"""Fields that came after 0.1.0. `make test-upgrade` tries one on real older releases."""

from pathlib import Path

import grpc
import pytest
from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from watchbill._shared import features
from watchbill.v1 import app_pb2, cluster_pb2, node_set_pb2
from watchbill_server.drivers import RefusedError
from watchbill_server.errors import ServiceError
from watchbill_server.model import requests
from watchbill_server.model.jobs import job_of
from watchbill_server.records.records_pb2 import RequestRecord

FIELD_999 = b"\xb8\x3e\x01"
MAY_BE_SKIPPED = {
    # Output only.
    *("App.revision", "App.version", "App.reverted", "TemplateStatus.available_count"),
    # Every `up` sets it, and 0.1.0 must go on serving a plain one.
    "WaitAppRequest.version",
    # Replicas ask each other with it, and 0.1.0 then sends at most 1 MiB.
    "StreamLogsRequest.tail_bytes",
    # The answer says whether pings count, and a member sends heartbeats where they do not.
    "Join.pings",
}


def test_a_field_that_is_added_to_a_request_is_numbered_as_a_feature():
    released = descriptor_pool.DescriptorPool()
    data = Path(__file__).with_name("protos-0.1.0.binpb").read_bytes()
    inputs = []
    for file in FileDescriptorSet.FromString(data).file:
        services = released.AddSerializedFile(file.SerializeToString()).services_by_name.values()
        if file.package == "watchbill.v1":
            inputs += [method.input_type for service in services for method in service.methods]
    for then in inputs:
        inputs += {field.message_type for field in then.fields} - {None, *inputs}
    assert "watchbill.v1.Template" in {then.full_name for then in inputs}
    assert not [
        field.full_name
        for then in inputs
        for field in descriptor_pool.Default().FindMessageTypeByName(then.full_name).fields
        if (field.number in then.fields_by_number) == (field.number >= features.FIRST_NUMBER)
        and f"{then.name}.{field.name}" not in MAY_BE_SKIPPED
    ]


def test_the_service_refuses_a_field_that_it_does_not_know_at_any_depth(service, client, app):
    workers = cluster_pb2.RequestWorkersRequest(app=app, command=["true"])
    workers.MergeFromString(FIELD_999)
    template = app_pb2.Template(command=["true"], count=1)
    template.MergeFromString(FIELD_999)
    calls = {
        "ClusterService/RequestWorkers": workers,
        "NodeSetService/CreateNodeSet": node_set_pb2.CreateNodeSetRequest(workers=workers),
        "AppService/ApplyApp": app_pb2.ApplyAppRequest(
            app=app_pb2.App(name=app, workers={"default": template})
        ),
    }
    credentials = grpc.ssl_channel_credentials(service.ca.read_bytes())
    with grpc.secure_channel(service.address, credentials, [("grpc.enable_http_proxy", 0)]) as line:
        for rpc, request in calls.items():
            with pytest.raises(grpc.RpcError) as refusal:
                line.unary_unary(f"/watchbill.v1.{rpc}")(
                    request.SerializeToString(),
                    metadata=[("authorization", f"Bearer {service.token}")],
                )
            assert dict(refusal.value.trailing_metadata())["watchbill-reason"] == "REPLICA_TOO_OLD"
            assert "too old for field 999 of " in refusal.value.details()
    assert app not in {one.name for one in client.list_apps()}


def test_a_stored_template_is_neither_compared_nor_submitted_without_its_unknown_field():
    template = app_pb2.Template.FromString(FIELD_999)
    with pytest.raises(ServiceError, match="field 999 of Template"):
        requests.canonical(template)
    with pytest.raises(RefusedError, match="field 999 of Template"):
        job_of(RequestRecord(template=template), "tag", "ticket")
