import java.util.List;
import java.util.Map;
import org.apache.hadoop.yarn.api.records.Resource;

/** A job as the driver asks for it, in JSON. The amounts are for one rank. */
final class Order {
  public String tag;
  public int ranks;
  public int ranksPerContainer;
  public boolean onDistinctHosts;
  public long memoryMb;
  public int vcores;
  public long gpus;
  public List<String> preferredHosts;
  public long gatherMillis;
  public String command;
  public Map<String, String> environment;
  public String secret;

  Resource resourceFor(int count) {
    Resource resource = Resource.newInstance(memoryMb * count, Math.multiplyExact(vcores, count));
    if (gpus > 0) {
      resource.setResourceValue("yarn.io/gpu", gpus * count);
    }
    return resource;
  }
}
