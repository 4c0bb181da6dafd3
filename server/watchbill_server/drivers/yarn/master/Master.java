import java.io.IOException;
import java.net.InetSocketAddress;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.protocolrecords.RegisterApplicationMasterResponse;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.util.resource.ResourceUtils;

/**
 * The application master that a queue's jobs share. It is compiled where it runs, against the
 * site's own Hadoop, so it keeps to Java 8.
 */
public final class Master {
  private Master() {}

  /** The one argument is how many milliseconds it stays without a job. */
  public static void main(String[] arguments) {
    // Exiting unregistered makes YARN start a new attempt, which inherits the containers.
    Thread.setDefaultUncaughtExceptionHandler(
        (thread, error) -> {
          error.printStackTrace();
          Runtime.getRuntime().halt(1);
        });
    try {
      run(Long.parseLong(arguments[0]));
    } catch (Exception error) {
      throw new IllegalStateException(error);
    }
    System.exit(0);
  }

  private static void run(long idleMillis) throws Exception {
    YarnConfiguration settings = new YarnConfiguration();
    // However long the ResourceManager is away, the jobs must keep their master.
    settings.setLong(YarnConfiguration.RESOURCEMANAGER_CONNECT_MAX_WAIT_MS, -1);
    AMRMClient<ContainerRequest> manager = AMRMClient.createAMRMClient();
    manager.init(settings);
    manager.start();

    Api api = new Api(UserGroupInformation.getCurrentUser().getCredentials());
    InetSocketAddress address = api.bind(System.getenv("NM_HOST"));
    RegisterApplicationMasterResponse registration =
        manager.registerApplicationMaster(System.getenv("NM_HOST"), address.getPort(), "");
    ResourceUtils.reinitializeResources(registration.getResourceTypes());

    ContainerId own = ContainerId.fromString(System.getenv("CONTAINER_ID"));
    Jobs jobs =
        new Jobs(
            manager,
            new Launcher(settings, manager),
            own.getApplicationAttemptId().getAttemptId(),
            registration.getMaximumResourceCapability());
    jobs.inherit(registration.getContainersFromPreviousAttempts());
    api.serve(jobs);
    heartbeatUntilIdle(manager, jobs, idleMillis);
    manager.unregisterApplicationMaster(FinalApplicationStatus.SUCCEEDED, "It had no jobs.", "");
  }

  private static void heartbeatUntilIdle(
      AMRMClient<ContainerRequest> manager, Jobs jobs, long idleMillis)
      throws IOException, YarnException, InterruptedException {
    while (!jobs.closeIfIdle(idleMillis)) {
      AllocateResponse response = manager.allocate(0);
      jobs.onAllocate(response);
      jobs.awaitNextHeartbeat();
    }
  }
}
