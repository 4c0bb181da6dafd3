"""A Hadoop in secure mode, with a KDC of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import HTTP_SERVER, fetch, is_running, run_cli
from tests.systems.batch import machines
from tests.systems.batch.machines import LOGIN, LOGIN_IP, USER
from tests.systems.batch.scheduler import PATIENCE
from tests.systems.batch.user import LISTEN, until
from tests.systems.yarn.hadoop import JARS, Hadoop
from tests.systems.yarn.test_doctor import findings

_KERBEROS = JARS.parent / "kerberos"
_REALM = "SITE.TEST"
_CONFIG = f"""
[libdefaults]
default_realm = {_REALM}
dns_lookup_kdc = false
dns_canonicalize_hostname = false
qualify_shortname = ""
rdns = false
[realms]
{_REALM} = {{{{
  kdc = {LOGIN_IP}:21088
  kdc_listen = {LOGIN_IP}:21088
  kdc_tcp_listen = {LOGIN_IP}:21088
  database_name = {{folder}}/principals
  key_stash_file = {{folder}}/stash
}}}}
"""


@pytest.fixture
def realm(tmp_path):
    """Gives the variables that lead to it."""
    config = tmp_path / "krb5.conf"
    config.write_text(_CONFIG.format(folder=tmp_path))
    env = {
        "KRB5_CONFIG": str(config),
        "KRB5_KDC_PROFILE": str(config),
        "KRB5CCNAME": str(tmp_path / "tickets"),
    }

    def run(program, *words):
        subprocess.run([_KERBEROS / "sbin" / program, *words], env=env, check=True)

    run("kdb5_util", "create", "-s", "-P", os.urandom(8).hex())
    for name, keytab in [(USER, "user"), (f"{USER}/yarn", "yarn"), (f"HTTP/{LOGIN}", "yarn")]:
        run("kadmin.local", "addprinc", "-randkey", name)
        run("kadmin.local", "ktadd", "-k", tmp_path / f"{keytab}.keytab", name)
    with subprocess.Popen([_KERBEROS / "sbin/krb5kdc", "-n"], env=env) as kdc:
        yield env
        kdc.kill()


@pytest.fixture
def secure_hadoop(realm, hosts, tmp_path):
    keytab = tmp_path / "yarn.keytab"
    java_options = f"-Djava.security.krb5.conf={realm['KRB5_CONFIG']}"
    further = {
        "yarn.nodemanager.admin-env.JAVA_TOOL_OPTIONS": java_options,
        "hadoop.security.authentication": "kerberos",
        "hadoop.http.filter.initializers": (
            "org.apache.hadoop.security.AuthenticationFilterInitializer"
        ),
        "hadoop.http.authentication.type": "kerberos",
        "hadoop.http.authentication.kerberos.principal": f"HTTP/{LOGIN}@{_REALM}",
        "hadoop.http.authentication.kerberos.keytab": keytab,
    }
    for daemon in ("resourcemanager", "nodemanager"):
        further[f"yarn.{daemon}.principal"] = f"{USER}/yarn@{_REALM}"
        further[f"yarn.{daemon}.keytab"] = keytab
    hadoop = Hadoop(
        machines.ROOT / "secure",
        hosts[:1],
        21000,
        further=further,
        java_options=java_options,
    )
    hadoop.start_node_manager(hosts[0])
    hadoop.start_manager(0)
    yield hadoop
    hadoop.stop()


def summary_in(log):
    """The line about an application that has ended well."""
    return "".join(line for line in log.splitlines() if "finalStatus=SUCCEEDED" in line)


def test_a_keytab_gets_a_worker_and_each_lack_is_named(secure_hadoop, realm, own_service, tmp_path):
    hadoop = secure_hadoop
    packages = Path(f"{_KERBEROS}/lib/python3.{sys.version_info.minor}/site-packages")
    keytab = tmp_path / "placed.keytab"
    env = {**realm, "PYTHONPATH": str(packages), "KRB5_CLIENT_KTNAME": str(keytab)}
    config = hadoop.config(cluster='auth = "Kerberos"')
    config += f"""
        [clusters.simple]
        driver = "yarn"
        resource_managers = {hadoop.urls}
        [clusters.simple.queues.main]
    """
    service = own_service(config=config, args=LISTEN, env=env)
    found = findings(service)
    assert 'set auth = "kerberos"' in found["simple"]["message"]
    assert "Run kinit" in found["hpc"]["message"]
    assert "cannot drive hpc. There is no valid Kerberos" in run_cli(service, "status").stdout

    (tmp_path / "user.keytab").rename(keytab)
    until(lambda: "Registered with ResourceManager" in hadoop.log("node1"))
    with service.client() as client:
        node = client.request_worker("app", command=HTTP_SERVER, timeout=PATIENCE)
        assert fetch(node.address)

        def about_kerberos():
            return [one for one in client.get_status().warnings if "Kerberos" in one]

        # The cluster that does not use Kerberos still cannot reach its scheduler, and says so.
        until(lambda: ["cluster simple" in one for one in about_kerberos()] == [True])
        client.release_worker("app", node.id)
        until(lambda: not is_running(node.pid) and not client.list_jobs())
    assert f"user={USER},queue=" in until(lambda: summary_in(hadoop.log("rm0")))
