import shutil

from tests.support import SLEEP, eventually
from tests.systems.kubernetes.cluster import PATIENCE
from tests.systems.kubernetes.user import LISTEN, config_for
from watchbill_server.testing import Service


def test_pods_of_a_lost_state_folder_are_pointed_out(cluster, modest_kubeconfig, tmp_path):
    with Service(tmp_path, config=config_for(modest_kubeconfig), args=LISTEN) as service:
        with service.client() as client:
            lost = client.request_worker("demo", command=SLEEP, timeout=PATIENCE)
        service.stop()
        shutil.rmtree(service.state_dir)
        service.start()
        with service.client() as client:
            jobs = eventually(lambda: client.list_jobs(include_foreign=True), PATIENCE)
    assert (lost.job_id, True) in [(job.job_id, job.foreign) for job in jobs]
    # The cure that `jobs --unrecorded` gives.
    assert lost.job_id in cluster.kubectl("delete", "pod", "-l", f"watchbill/job={lost.job_id}")
