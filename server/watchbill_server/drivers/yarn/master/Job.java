import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ThreadLocalRandom;
import java.util.stream.Collectors;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerExitStatus;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;

/** Containers that start together, and end together if one fails. Only Jobs calls it. */
final class Job {
  private enum State {
    QUEUED,
    RUNNING,
    ENDED
  }

  private static final int LONGEST_DIAGNOSTICS = 6000;

  private final int number;
  private final String tag;
  private final AMRMClient<ContainerRequest> manager;
  private final Launcher launcher;
  private final List<Slot> slots = new ArrayList<>();
  private Order order;
  private State state;
  private int held;
  private long giveBackAt;
  private long askAt = Jobs.now();
  private boolean isAsking;
  private Integer exitStatus;
  private String diagnostics = "";

  /** A null order makes a job that an earlier attempt launched, whose tag is unknown. */
  Job(int number, Order order, AMRMClient<ContainerRequest> manager, Launcher launcher) {
    this.number = number;
    this.order = order;
    this.manager = manager;
    this.launcher = launcher;
    tag = order == null ? "" : order.tag;
    state = order == null ? State.RUNNING : State.QUEUED;
    for (int rank = 0; order != null && rank < order.ranks; rank += order.ranksPerContainer) {
      slots.add(new Slot(rank, Math.min(order.ranksPerContainer, order.ranks - rank)));
    }
  }

  boolean hasEnded() {
    return state == State.ENDED;
  }

  boolean mayBe(String otherTag) {
    return tag.isEmpty() || tag.equals(otherTag);
  }

  void inherit(Container container) {
    Slot slot = new Slot(0, 0);
    slot.container = container;
    slots.add(slot);
  }

  /** Requests containers, and releases a partial set on timeout: YARN has no gang scheduling. */
  void reconcile() {
    if (state != State.QUEUED) {
      return;
    }
    if (held > 0 && Jobs.now() > giveBackAt) {
      withdraw();
      // At random, or two sets could take turns at blocking each other for good.
      askAt = Jobs.now() + ThreadLocalRandom.current().nextLong(order.gatherMillis + 1);
    } else if (!isAsking && Jobs.now() >= askAt) {
      isAsking = true;
      slots.forEach(this::ask);
    }
  }

  /** Assigns a granted container to a slot. Returns false if the job does not want it. */
  boolean take(Container container) {
    Slot slot =
        slots.stream()
            .filter(one -> one.request != null && one.ranks == container.getAllocationRequestId())
            .findFirst()
            .orElse(null);
    if (slot == null) {
      return false;
    }
    manager.removeContainerRequest(slot.request);
    slot.request = null;
    if (hostsToAvoid().contains(container.getNodeId().getHost())) {
      ask(slot);
      return false;
    }
    slot.container = container;
    if (++held == 1) {
      giveBackAt = Jobs.now() + order.gatherMillis;
    }
    return true;
  }

  Set<String> hostsToAvoid() {
    boolean isSpreading = state == State.QUEUED && order.onDistinctHosts;
    return slots.stream()
        .filter(slot -> isSpreading && slot.container != null)
        .map(slot -> slot.container.getNodeId().getHost())
        .collect(Collectors.toSet());
  }

  void launchIfWhole(Jobs jobs) {
    if (state == State.QUEUED && held == slots.size()) {
      state = State.RUNNING;
      for (Slot slot : slots) {
        launcher.start(slot, order, number, jobs);
      }
      order = null;
    }
  }

  void containerEnded(ContainerId id, int status, String message) {
    if (slots.stream().noneMatch(slot -> holds(slot, id))) {
      return;
    }
    if (state == State.QUEUED) {
      withdraw();
      return;
    }
    slots.removeIf(slot -> holds(slot, id));
    if (status != ContainerExitStatus.SUCCESS) {
      stop(status, message);
    }
    state = slots.isEmpty() ? State.ENDED : state;
  }

  /** Stops the job's containers. Only the first call's status is kept. */
  void stop(int status, String message) {
    if (state == State.ENDED || exitStatus != null) {
      return;
    }
    exitStatus = status;
    int half = LONGEST_DIAGNOSTICS / 2;
    diagnostics =
        message.length() <= LONGEST_DIAGNOSTICS
            ? message
            : message.substring(0, half) + "\n...\n" + message.substring(message.length() - half);
    if (state == State.QUEUED) {
      withdraw();
      slots.clear();
      order = null;
      state = State.ENDED;
    }
    slots.forEach(launcher::stop);
  }

  Map<String, Object> describe() {
    Map<String, Object> fields = new HashMap<>();
    fields.put("number", number);
    fields.put("tag", tag);
    fields.put("state", state);
    fields.put("containers", slots.size());
    fields.put("exitStatus", exitStatus == null ? 0 : exitStatus);
    fields.put("diagnostics", diagnostics);
    return fields;
  }

  /** Requests a container. Its priority is the job's number, which YARN keeps through restarts. */
  private void ask(Slot slot) {
    slot.request =
        ContainerRequest.newBuilder()
            .capability(order.resourceFor(slot.ranks))
            .priority(Priority.newInstance(number))
            .allocationRequestId(slot.ranks)
            .nodes(order.preferredHosts.toArray(new String[0]))
            .relaxLocality(true)
            .build();
    manager.addContainerRequest(slot.request);
  }

  private void withdraw() {
    for (Slot slot : slots) {
      if (slot.request != null) {
        manager.removeContainerRequest(slot.request);
      }
      if (slot.container != null) {
        manager.releaseAssignedContainer(slot.container.getId());
      }
      slot.request = null;
      slot.container = null;
    }
    held = 0;
    isAsking = false;
  }

  private static boolean holds(Slot slot, ContainerId id) {
    return slot.container != null && slot.container.getId().equals(id);
  }
}
