import pytest

from tests.drivers.batch import driver_from
from tests.drivers.old_ca import serve_with_old_ca
from tests.drivers.yarn.resource_manager import ResourceManager
from watchbill_server.drivers import DriverError


async def test_a_ca_with_no_key_identifiers_is_trusted_for_its_names_alone(tmp_path, monkeypatch):
    def driver(host):
        url = f"https://{host}:{manager.server_port}"
        return driver_from(tmp_path, "yarn", cluster=f'resource_managers = "{url}"\nca = "{ca}"')

    manager = ResourceManager()
    try:
        ca = serve_with_old_ca(manager, tmp_path, monkeypatch)
        assert await driver("localhost").observe([]) == []
        with pytest.raises(DriverError, match="mismatch"):
            await driver("127.0.0.1").observe([])
    finally:
        manager.close()
