import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.io.DataOutputBuffer;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerExitStatus;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.NMClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.YarnException;

/** Calls NodeManagers, on threads of its own, so that a dead host delays no heartbeat. */
final class Launcher {
  private static final int THREADS = 16;
  private static final long CONNECT_TIMEOUT_MILLIS = 30_000;

  private final Executor threads = Executors.newFixedThreadPool(THREADS);
  private final NMClient hosts = NMClient.createNMClient();
  private final AMRMClient<?> manager;

  Launcher(Configuration settings, AMRMClient<?> manager) {
    this.manager = manager;
    settings.setLong(YarnConfiguration.CLIENT_NM_CONNECT_MAX_WAIT_MS, CONNECT_TIMEOUT_MILLIS);
    hosts.init(settings);
    hosts.start();
  }

  void start(Slot slot, Order order, int number, Jobs jobs) {
    Container container = slot.container;
    Runnable call =
        () -> {
          try {
            hosts.startContainer(container, contextFor(slot, order, number));
          } catch (IOException | YarnException | RuntimeException error) {
            manager.releaseAssignedContainer(container.getId());
            String message = "It could not be started on " + container.getNodeId() + ": " + error;
            jobs.containerEnded(container.getId(), ContainerExitStatus.ABORTED, message);
          }
        };
    slot.lastCall = slot.lastCall.thenRunAsync(call, threads);
  }

  /** Stops a container. One that is only released counts as ended while its processes still run. */
  void stop(Slot slot) {
    Container container = slot.container;
    Runnable call =
        () -> {
          try {
            hosts.stopContainer(container.getId(), container.getNodeId());
          } catch (IOException | YarnException | RuntimeException error) {
            manager.releaseAssignedContainer(container.getId());
          }
        };
    slot.lastCall = slot.lastCall.thenRunAsync(call, threads);
  }

  /** Builds a launch context. The ticket goes in credentials, which YARN neither shows nor logs. */
  private static ContainerLaunchContext contextFor(Slot slot, Order order, int number)
      throws IOException {
    Map<String, String> environment = new HashMap<>(order.environment);
    environment.put("WATCHBILL_YARN_NUMBER", String.valueOf(number));
    environment.put("WATCHBILL_YARN_RANK", String.valueOf(slot.firstRank));
    environment.put("WATCHBILL_YARN_RANKS", String.valueOf(slot.ranks));
    Credentials credentials = new Credentials();
    credentials.addSecretKey(new Text("watchbill"), order.secret.getBytes(StandardCharsets.UTF_8));
    DataOutputBuffer bytes = new DataOutputBuffer();
    credentials.writeTokenStorageToStream(bytes);
    return ContainerLaunchContext.newInstance(
        Collections.emptyMap(),
        environment,
        Collections.singletonList(order.command),
        Collections.emptyMap(),
        ByteBuffer.wrap(bytes.getData(), 0, bytes.getLength()),
        Collections.emptyMap());
  }
}
