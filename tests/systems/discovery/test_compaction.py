import time

import pytest

from tests.store.filling import embedded_ctl
from tests.support import eventually


@pytest.mark.timeout(180)
def test_the_embedded_etcd_compacts_itself(own_service):
    service = own_service()

    def is_compacted():
        time.sleep(1)
        return "compacted" in embedded_ctl(service, "get", "any", "--rev=1", check=False).stderr

    with service.client() as client, client.register("demo", "127.0.0.1:1") as member:
        assert not is_compacted()
        eventually(is_compacted, timeout=120)
        member.mark_ready()
        assert list(client.get_supervisors("demo").addresses) == [member.address]
