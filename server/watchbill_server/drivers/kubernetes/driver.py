"""Creates each job's pods, and at each poll applies what decisions.py decides about them."""

import asyncio
import contextlib
import shutil
import time
from collections import defaultdict
from collections.abc import Awaitable, Collection, Iterable, Mapping

import yaml
from lightkube import ALL_NS
from lightkube.operators import exists, not_in

from watchbill_server.drivers import (
    Driver,
    DriverError,
    Handle,
    Host,
    Job,
    JobState,
    Observation,
    QueueLimits,
    QuotaError,
    RefusedError,
    Rendering,
    Site,
    TryLaterError,
    Wait,
)
from watchbill_server.drivers.kubernetes import hosts, kubeconfig, manifests, options, pods, quotas
from watchbill_server.drivers.kubernetes.api import AT_ONCE, Api, ForbiddenError
from watchbill_server.drivers.kubernetes.archive import runner_archive
from watchbill_server.drivers.kubernetes.cache import PodCache
from watchbill_server.drivers.kubernetes.decisions import Decision, decide
from watchbill_server.util.timers import ConditionTimers

_UNGATE = {"spec": {"schedulingGates": [{"$patch": "delete", "name": manifests.GATE}]}}
_GATHER = {"metadata": {"annotations": {manifests.GATHERED: "yes"}}}
_ANY_AGE = float("-inf")


class KubernetesDriver(Driver):
    """Runs a job as one pod a rank. A job's id is its tag; its handle's detail is its namespace."""

    Options = options.Options
    QueueOptions = options.QueueOptions
    honours = Driver.honours | {"gpu_type", "stop_grace"}
    whole_cpus = False
    poll_interval = 0.5
    parallel_submits = AT_ONCE

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.settle_time = site.options.settle_time
        self._api = Api(site.options)
        self._labels = manifests.cluster_labels(site)
        self._caches: dict[str, PodCache] = {}
        self._timers = ConditionTimers()
        self._outcomes: dict[str, pods.Outcome] = {}
        self._submitting: set[str] = set()
        self._unseen: dict[Handle, float] = {}
        """When each job was submitted, until the watch has shown it."""
        self._refused: dict[str, tuple[str, float]] = {}
        """By tag, where and when a submit failed that may have left pods. They are no job."""

    def missing_prerequisite(self) -> str:
        try:
            user = kubeconfig.load(self.site.options.kubeconfig, self.site.options.context).user
        except RefusedError as error:
            return str(error)
        if user and user.exec and not shutil.which(user.exec.command):
            return f"kubeconfig: its `exec` plugin {user.exec.command} is not found; install it"
        return ""

    async def foreign_jobs(self) -> Collection[Handle]:
        """Lists other installations' jobs in the queues' namespaces, by label selector."""
        ours = self._labels[manifests.CLUSTER_LABEL]
        labels = {manifests.CLUSTER_LABEL: not_in([ours]), manifests.JOB_LABEL: exists()}
        found: set[Handle] = set()
        for namespace in await self._namespaces():
            with contextlib.suppress(ForbiddenError):
                listed, _ = await self._api.list_pods(namespace, pods.read, labels=labels)
                found.update(Handle(pod.tag, pod.tag) for pod in listed if not pod.has_stopped)
        return found

    def render(self, job: Job) -> Rendering:
        documents = [manifests.pod_for(job, rank, self.site) for rank in range(min(job.size, 2))]
        script = f"# The Secret {job.tag} is made too, with the job's credential and the runner.\n"
        if job.size > len(documents):
            script += f"# These are the first {len(documents)} of {job.size} pods.\n"
        return Rendering(script=script + yaml.safe_dump_all(documents, sort_keys=False))

    async def hosts(self) -> list[Host]:
        """Lists Kubernetes nodes. Without cluster-wide rights it shows none, or none as free."""
        nodes, usages = [], None
        with contextlib.suppress(ForbiddenError):
            nodes = await self._api.list_nodes()
            live = {"status.phase": not_in(["Succeeded", "Failed"])}
            usages, _ = await self._api.list_pods(ALL_NS, hosts.usage_of, fields=live)
        return list(hosts.hosts_of(nodes, usages, self.site.queues))

    async def queue_limits(self) -> Mapping[str, QueueLimits]:
        return {name: QueueLimits(grows=one.autoscaled) for name, one in self.site.queues.items()}

    async def verify(self, job: Job) -> None:
        pod, namespace = manifests.pod_for(job, 0, self.site), await self._namespace_of(job.queue)
        with contextlib.suppress(QuotaError):  # There may be room later.
            await self._api.create_pod(namespace, pod, dry_run=True)

    async def submit(self, job: Job) -> Handle:
        first, namespace = manifests.pod_for(job, 0, self.site), await self._namespace_of(job.queue)
        handle = Handle(job.tag, job.tag, namespace)
        self._submitting.add(job.tag)
        try:
            uid = await self._api.create_pod(namespace, first)
            await self._complete(job, handle, uid)
        except QuotaError as error:
            if self.site.queues[job.queue].wait_for_quota and quotas.may_fit(str(error), job.size):
                raise TryLaterError(str(error), Wait.QUOTA) from None
            raise
        finally:
            self._submitting.discard(job.tag)
        self._unseen[handle] = time.monotonic()
        return handle

    async def observe(self, known: Collection[Handle]) -> list[Observation]:
        began = time.monotonic()
        ours = [handle for handle in known if handle.tag.startswith(self.site.tag_prefix)]
        decisions = await self._decide(ours, _ANY_AGE)
        accounted = {*decisions, *self._submitting, *(handle.tag for handle in self._unseen)}
        # The watch may lag, which must never make a job count as gone or as stuck.
        if any(handle.tag not in accounted for handle in ours) or any(
            decision.is_timeout for decision in decisions.values()
        ):
            decisions = await self._decide(ours, began)
        # A runner can call before its submit has returned.
        unseen = [*self._unseen, *(handle for handle in ours if handle.tag in self._submitting)]
        jobs = self._jobs()
        self._outcomes = {tag: one.outcome for tag, one in decisions.items() if one.outcome}
        seen = await asyncio.gather(
            *(self._apply(jobs[tag], one) for tag, one in decisions.items())
        )
        seen = [one for one in seen if one.handle.tag not in self._refused]
        self._forget(decisions.keys() - {handle.tag for handle in ours}, jobs)
        return [*seen, *(Observation(handle, JobState.QUEUED) for handle in unseen)]

    async def cancel(self, handle: Handle) -> None:
        labels = {**self._labels, manifests.JOB_LABEL: handle.tag}
        for namespace in [handle.detail] if handle.detail else await self._namespaces():
            listed, _ = await self._api.list_pods(namespace, pods.read, labels=labels)
            await _all(self._api.delete_pod(namespace, p.name) for p in listed if not p.is_deleted)

    async def _complete(self, job: Job, handle: Handle, first_uid: str) -> None:
        """Creates the Secret and the other pods. If cut short, `observe` deletes the gated pods."""
        api, namespace = self._api, handle.detail
        archive = await asyncio.to_thread(runner_archive)
        has_secret = False
        try:
            await api.create_secret(
                namespace, manifests.secret_for(job, self.site, archive, first_uid)
            )
            has_secret = True
            for start in range(1, job.size, AT_ONCE):
                await _all(
                    api.create_pod(namespace, manifests.pod_for(job, rank, self.site))
                    for rank in range(start, min(start + AT_ONCE, job.size))
                )
            if job.size == 1:
                await api.patch_pod(namespace, job.tag, _UNGATE)
        except DriverError as error:
            # Any other failure may have left the job whole.
            if isinstance(error, RefusedError) or not has_secret:
                self._refused[job.tag] = (namespace, time.monotonic())
                with contextlib.suppress(DriverError):
                    await self.cancel(handle)
            raise

    async def _decide(self, known: Collection[Handle], newer_than: float) -> dict[str, Decision]:
        await self._refresh(known, newer_than)
        jobs = self._jobs()
        self._unseen = {
            handle: at
            for handle, at in self._unseen.items()
            if handle.tag not in jobs and not self._is_listed_since(handle.detail, at)
        }
        self._timers.start_pass(time.monotonic(), 0)
        return decide(jobs, self._outcomes, self.site.options, self._timers)

    async def _refresh(self, known: Collection[Handle], newer_than: float) -> None:
        """Refreshes the pod caches. A forbidden namespace is skipped, unless a job may be in it."""
        namespaces = await self._namespaces() | {one.detail for one in known if one.detail}
        refusals = {}
        for name in sorted(namespaces):
            cache = self._caches.setdefault(name, PodCache(self._api, name, self._labels))
            try:
                await cache.refresh(newer_than)
            except ForbiddenError as refusal:
                refusals[name] = refusal
        for name, error in refusals.items():
            found = self._jobs().keys() | {handle.tag for handle in self._unseen}
            if refusals.keys() == namespaces or any(
                one.detail == name or not (one.detail or one.tag in found) for one in known
            ):
                raise DriverError(str(error))

    def _jobs(self) -> dict[str, list[pods.Pod]]:
        jobs = defaultdict(list)
        for cache in self._caches.values():
            for pod in cache.pods.values():
                if pod.tag.startswith(self.site.tag_prefix) and pod.tag not in self._submitting:
                    jobs[pod.tag].append(pod)
        return jobs

    async def _apply(self, job: list[pods.Pod], decision: Decision) -> Observation:
        first = job[0]
        api, handle = self._api, Handle(first.tag, first.tag, first.namespace)
        try:
            await _all(api.patch_pod(pod.namespace, pod.name, _UNGATE) for pod in decision.ungate)
            await _all(api.patch_pod(pod.namespace, pod.name, _GATHER) for pod in decision.gather)
            await _all(api.delete_pod(pod.namespace, pod.name) for pod in decision.delete)
        except DriverError as error:
            return Observation(handle, JobState.UNKNOWN, str(error))
        if decision.state is JobState.ENDED and (end := decision.outcome):
            return Observation(
                handle, JobState.ENDED, end.message, end.reason, end.exit_code, end.output
            )
        ends_at = min((pod.ends_at for pod in job if pod.ends_at), default=None)
        return Observation(handle, decision.state, decision.message, ends_at=ends_at)

    def _forget(self, unknown: Collection[str], jobs: Mapping[str, list[pods.Pod]]) -> None:
        for tag in unknown:
            if all(pod.is_gone for pod in jobs[tag]):
                for pod in jobs[tag]:
                    self._caches[pod.namespace].pods.pop(pod.name, None)
        self._refused = {
            tag: refusal
            for tag, refusal in self._refused.items()
            if tag in jobs or not self._is_listed_since(*refusal)
        }

    def _is_listed_since(self, namespace: str, moment: float) -> bool:
        return namespace in self._caches and self._caches[namespace].listed_at > moment

    async def _namespace_of(self, queue: str) -> str:
        return await self._api.namespace(self.site.queues[queue].namespace)

    async def _namespaces(self) -> set[str]:
        return {await self._namespace_of(queue) for queue in self.site.queues}


async def _all(calls: Iterable[Awaitable[object]]) -> None:
    """Awaits every call and then raises the first error, so that none is left in flight."""
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
