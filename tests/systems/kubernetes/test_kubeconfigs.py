"""The API server takes the driver for the same user as it takes kubectl for."""

import json
import os
import subprocess

import pytest
import trustme
from lightkube.generic_resource import create_global_resource

from tests.drivers.batch import driver_from
from tests.drivers.kubernetes.kubeconfigs import V1, write_kubeconfig, write_plugin
from tests.systems.kubernetes.cluster import ENVS, HOST, HOST_IP
from watchbill_server.drivers import RefusedError
from watchbill_server.drivers.kubernetes import connection, credentials, kubeconfig

Review = create_global_resource(
    "authentication.k8s.io", "v1", "SelfSubjectReview", "selfsubjectreviews"
)


@pytest.fixture
def admin(cluster):
    """The administrator's cluster and user."""
    content = json.loads(cluster.kubeconfig.read_text())
    return content["clusters"][0]["cluster"], content["users"][0]["user"]


@pytest.fixture
def who(tmp_path, monkeypatch):
    async def who(*paths):
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))
        access = kubeconfig.load(None, "")
        async with connection.client_for(access, credentials.from_plugin(access)) as client:
            ours = (await client.create(Review()))["status"]["userInfo"]
        kubectl = [ENVS / "kubernetes/bin/kubectl", f"--cache-dir={tmp_path}/cache"]
        theirs = subprocess.check_output([*kubectl, "auth", "whoami", "--output=json"])
        assert ours == json.loads(theirs)["status"]["userInfo"]
        return ours

    return who


def certificate(cluster, name):
    issued = cluster.users_ca.issue_cert(name, common_name=name)
    return issued.cert_chain_pems[0].bytes().decode(), issued.private_key_pem.bytes().decode()


@pytest.mark.parametrize("version", [V1, f"{V1}beta1"])
async def test_a_plugin_gives_a_token(admin, who, tmp_path, version):
    user = write_plugin(tmp_path, version, **admin[1])
    assert (await who(write_kubeconfig(tmp_path, admin[0], user)))["username"] == "admin"


async def test_a_plugin_gives_a_certificate(cluster, admin, who, tmp_path):
    pem, key = certificate(cluster, "ada")
    user = write_plugin(tmp_path, clientCertificateData=pem, clientKeyData=key)
    assert (await who(write_kubeconfig(tmp_path, admin[0], user)))["username"] == "ada"


async def test_the_user_is_in_another_file_and_folder(cluster, admin, who, tmp_path):
    (own := tmp_path / "own").mkdir()
    for name, text in zip(("pem", "key"), certificate(cluster, "ada"), strict=True):
        (own / name).write_text(text)
    (own / "users").write_text(
        "users: [{name: a, user: {client-certificate: pem, client-key: key}}]"
    )
    assert (await who(own / "users", write_kubeconfig(tmp_path, *admin)))["username"] == "ada"


async def test_the_server_has_another_name_than_its_address(admin, who, tmp_path):
    unnamed = admin[0] | {"server": "https://127.0.0.2"}
    path = write_kubeconfig(tmp_path, unnamed, admin[1])
    with pytest.raises(RefusedError, match="mismatch"):
        await driver_from(tmp_path, "kubernetes", cluster=f'kubeconfig = "{path}"').hosts()
    write_kubeconfig(tmp_path, unnamed | {"tls-server-name": HOST_IP}, admin[1])
    assert (await who(path))["username"] == "admin"


async def test_calls_go_out_as_the_impersonated_user(admin, who, tmp_path):
    extra = {"example.org/team": ["a", "b"]}
    keys = {"as": "zoë", "as-uid": "7", "as-groups": ["x", "y"], "as-user-extra": extra}
    path = write_kubeconfig(tmp_path, admin[0], admin[1] | keys)
    groups = ["x", "y", "system:authenticated"]
    assert await who(path) == {"username": "zoë", "uid": "7", "groups": groups, "extra": extra}


async def test_a_renewed_certificate_is_taken_up(cluster, admin, tmp_path):
    def renew(issuer):
        issued = issuer.issue_cert("ada", common_name="ada", organization_name="system:masters")
        issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")

    path = write_kubeconfig(tmp_path, admin[0], {"client-certificate": "pem", "client-key": "pem"})
    driver = driver_from(tmp_path, "kubernetes", cluster=f'kubeconfig = "{path}"')
    renew(trustme.CA())
    with pytest.raises(RefusedError, match="does not accept"):
        await driver.hosts()
    renew(cluster.users_ca)
    assert [host.name for host in await driver.hosts()] == [HOST]
