import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerExitStatus;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerStatus;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.exceptions.ResourceNotFoundException;
import org.apache.hadoop.yarn.util.resource.Resources;

/** A master's jobs, by number. Its lock guards them all, and is never held across a call to YARN. */
final class Jobs {
  /** The job can never run here. */
  static final class RefusedException extends Exception {
    RefusedException(String message) {
      super(message);
    }
  }

  /** This master takes no more jobs, but another may. */
  static final class ClosedException extends Exception {}

  /** Each attempt has a range of its own, so that an application never uses a number twice. */
  private static final int NUMBERS_PER_ATTEMPT = 1_000_000;

  /** Whoever started this master must have time to learn that it is running. */
  private static final long FIRST_JOB_TIMEOUT_MILLIS = 60_000;

  private static final int MOST_ENDED = 10_000;
  private static final long BUSY_SPELL_MILLIS = 5000;
  private static final long BUSY_PAUSE_MILLIS = 50;
  private static final long QUIET_PAUSE_MILLIS = 1000;

  private final AMRMClient<ContainerRequest> manager;
  private final Launcher launcher;
  private final Resource largest;
  private final int lastNumber;
  private final Map<Integer, Job> live = new TreeMap<>();
  private final Map<Integer, Job> ended = new HashMap<>();
  private final Deque<Integer> endedInOrder = new ArrayDeque<>();
  private final Map<ContainerId, Job> owners = new HashMap<>();
  private Set<String> avoided = new HashSet<>();
  private int latestNumber;
  private long changedAt = now();
  private boolean isClosed;

  Jobs(AMRMClient<ContainerRequest> manager, Launcher launcher, int attempt, Resource largest) {
    this.manager = manager;
    this.launcher = launcher;
    this.largest = largest;
    lastNumber = Math.multiplyExact(attempt, NUMBERS_PER_ATTEMPT);
    latestNumber = lastNumber - NUMBERS_PER_ATTEMPT;
  }

  static long now() {
    return System.nanoTime() / 1_000_000;
  }

  synchronized int start(Order order) throws RefusedException, ClosedException {
    if (isClosed || latestNumber == lastNumber) {
      throw new ClosedException();
    }
    requireFit(order);
    Job job = new Job(++latestNumber, order, manager, launcher);
    live.put(latestNumber, job);
    job.reconcile();
    noteChange();
    return latestNumber;
  }

  synchronized void cancel(int number, String tag) {
    Job job = live.get(number);
    if (job != null && job.mayBe(tag)) {
      job.stop(ContainerExitStatus.KILLED_BY_APPMASTER, "watchbill cancelled it.");
      noteChange();
    }
  }

  /** Every live job, and those of the ended ones that are asked about. */
  synchronized List<Map<String, Object>> describe(int[] askedAbout) {
    List<Map<String, Object>> descriptions = new ArrayList<>();
    live.values().forEach(job -> descriptions.add(job.describe()));
    for (int number : askedAbout) {
      if (ended.containsKey(number)) {
        descriptions.add(ended.get(number).describe());
      }
    }
    return descriptions;
  }

  synchronized void inherit(List<Container> containers) {
    for (Container container : containers) {
      int number = container.getPriority().getPriority();
      Job job = live.computeIfAbsent(number, key -> new Job(key, null, manager, launcher));
      if (owners.put(container.getId(), job) == null) {
        job.inherit(container);
      }
    }
  }

  synchronized void onAllocate(AllocateResponse response) {
    inherit(response.getContainersFromPreviousAttempts());
    for (Container container : response.getAllocatedContainers()) {
      Job job = live.get(container.getPriority().getPriority());
      if (job != null && job.take(container)) {
        owners.put(container.getId(), job);
        job.launchIfWhole(this);
      } else if (!owners.containsKey(container.getId())) {
        manager.releaseAssignedContainer(container.getId());
      }
      noteChange();
    }
    for (ContainerStatus status : response.getCompletedContainersStatuses()) {
      containerEnded(status.getContainerId(), status.getExitStatus(), status.getDiagnostics());
    }
    live.values().forEach(Job::reconcile);
    retireEnded();
    avoidHosts();
  }

  synchronized void containerEnded(ContainerId id, int status, String message) {
    Job job = owners.remove(id);
    if (job != null) {
      job.containerEnded(id, status, message == null ? "" : message);
      noteChange();
    }
  }

  synchronized void awaitNextHeartbeat() throws InterruptedException {
    wait(now() - changedAt < BUSY_SPELL_MILLIS ? BUSY_PAUSE_MILLIS : QUIET_PAUSE_MILLIS);
  }

  synchronized boolean closeIfIdle(long idleMillis) {
    boolean isNew = latestNumber == lastNumber - NUMBERS_PER_ATTEMPT;
    long timeout = isNew ? Math.max(idleMillis, FIRST_JOB_TIMEOUT_MILLIS) : idleMillis;
    isClosed = live.isEmpty() && now() - changedAt > timeout;
    return isClosed;
  }

  /** Refuses a container that is too large, for which YARN would fail every later heartbeat. */
  private void requireFit(Order order) throws RefusedException {
    Resource needed;
    try {
      needed = order.resourceFor(order.ranksPerContainer);
    } catch (ResourceNotFoundException error) {
      throw new RefusedException("gpus: this YARN has no resource yarn.io/gpu. Leave it out.");
    }
    if (!Resources.fitsIn(needed, largest)) {
      throw new RefusedException(
          String.format(
              "A container of %s is over the queue's largest, %s. Ask for less.", needed, largest));
    }
  }

  private void retireEnded() {
    for (int number : new ArrayList<>(live.keySet())) {
      if (live.get(number).hasEnded()) {
        ended.put(number, live.remove(number));
        endedInOrder.add(number);
      }
    }
    while (endedInOrder.size() > MOST_ENDED) {
      ended.remove(endedInOrder.remove());
    }
  }

  /** Blacklists the hosts held by the earliest spreading set. An application has only one list. */
  private void avoidHosts() {
    Set<String> wanted =
        live.values().stream()
            .map(Job::hostsToAvoid)
            .filter(hosts -> !hosts.isEmpty())
            .findFirst()
            .orElse(new HashSet<>());
    if (!wanted.equals(avoided)) {
      avoided.removeAll(wanted);
      manager.updateBlacklist(new ArrayList<>(wanted), new ArrayList<>(avoided));
      avoided = wanted;
    }
  }

  private void noteChange() {
    changedAt = now();
    notifyAll();
  }
}
