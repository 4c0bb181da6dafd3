import java.util.concurrent.CompletableFuture;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;

/** One container of a job: first asked for, then held, then launched. */
final class Slot {
  final int firstRank;
  final int ranks;
  ContainerRequest request;
  Container container;

  /** The latest call to its NodeManager. The next one waits for it. */
  CompletableFuture<Void> lastCall = CompletableFuture.completedFuture(null);

  Slot(int firstRank, int ranks) {
    this.firstRank = firstRank;
    this.ranks = ranks;
  }
}
