import dataclasses

from watchbill import NodeOptions, Template
from watchbill._convert.template_fields import APP_ONLY, FIELDS
from watchbill.v1 import app_pb2, cluster_pb2


def test_the_table_the_protos_and_the_python_types_have_the_same_fields():
    names = set(FIELDS)
    assert names == set(app_pb2.Template.DESCRIPTOR.fields_by_name)
    assert names - {"caller_env"} == {field.name for field in dataclasses.fields(Template)}
    assert names - APP_ONLY - {"caller_env"} == set(NodeOptions.__annotations__)
    for request in (cluster_pb2.RequestWorkerRequest, cluster_pb2.RequestWorkersRequest):
        assert names - APP_ONLY < set(request.DESCRIPTOR.fields_by_name)
