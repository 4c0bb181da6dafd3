import pytest

from watchbill_server.testing import Service


def refusal(folder, **options):
    """What `serve` says when it will not start. Takes the arguments of Service."""
    service = Service(folder, **options)
    with pytest.raises(RuntimeError, match="did not start") as caught, service:
        pass
    assert "Traceback" not in str(caught.value)
    assert not (service.state_dir / "client.json").exists()
    return str(caught.value)


def etcd_table(**keys):
    return "\n".join(["[etcd]", *(f'{key} = "{value}"' for key, value in keys.items()), ""])
