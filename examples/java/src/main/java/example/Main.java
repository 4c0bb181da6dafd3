package example;

import static java.util.concurrent.TimeUnit.SECONDS;

import com.google.protobuf.Duration;
import io.grpc.StatusException;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse.BodyHandlers;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorCompletionService;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import watchbill.v1.GetNodeRequest;
import watchbill.v1.ReleaseWorkerRequest;
import watchbill.v1.RequestWorkerRequest;
import watchbill.v1.WatchSupervisorsRequest;

/**
 * A supervisor that registers, watches its peers and borrows a worker, until it is interrupted.
 * docs/protocol.md explains each step.
 */
public final class Main {
  private static final String APP = Service.setting("APP", "demo");

  public static void main(String[] args) throws IOException, InterruptedException {
    if (args.length != 1) {
      System.err.println("usage: java -jar supervisor.jar HOST:PORT");
      System.exit(2);
    }
    var service = new Service();
    var threads = Executors.newCachedThreadPool();
    Runtime.getRuntime().addShutdownHook(new Thread(() -> stop(threads)));

    var tasks = new ExecutorCompletionService<Void>(threads);
    tasks.submit(() -> watch(service));
    tasks.submit(() -> service.retry(new Registration(APP, args[0])));
    tasks.submit(() -> borrowWorker(service));
    tasks.submit(() -> showAnError(service));
    try {
      while (true) {
        tasks.take().get();
      }
    } catch (ExecutionException failure) {
      if (!threads.isShutdown()) {
        var reason = failure.getCause() instanceof StatusException e ? Service.reason(e) : "";
        System.err.println("failed: " + reason + ": " + failure.getMessage());
        System.exit(1);
      }
    }
  }

  private static Void watch(Service service) throws StatusException, InterruptedException {
    var request = WatchSupervisorsRequest.newBuilder().setApp(APP).build();
    return service.retry(
        stub -> {
          var stream = stub.watchSupervisors(request);
          while (stream.hasNext()) {
            var list = stream.read();
            if (!list.getStale()) {
              System.out.println("supervisors: " + String.join(" ", list.getAddressesList()));
            }
          }
          return null;
        });
  }

  private static Void borrowWorker(Service service)
      throws StatusException, InterruptedException, IOException {
    // Every repeat carries the same id, and so gives the same worker.
    var request =
        RequestWorkerRequest.newBuilder()
            .setApp(APP)
            .setRequestId(UUID.randomUUID().toString())
            .addAllCommand(List.of("python3", "-m", "http.server", "{port}", "--bind", "{host}"))
            .setTimeout(Duration.newBuilder().setSeconds(300))
            .build();
    try {
      var worker = service.retry(stub -> stub.requestWorker(request)).getNode();
      var get = HttpRequest.newBuilder(URI.create("http://" + worker.getAddress())).build();
      var page = HttpClient.newHttpClient().send(get, BodyHandlers.discarding());
      System.out.println("worker: " + worker.getId() + " answered " + page.statusCode());
      return null;
    } finally {
      // Hanging up releases nothing, so this must run even if no answer came.
      release(service, request.getRequestId());
    }
  }

  private static void release(Service service, String requestId) throws StatusException {
    var request = ReleaseWorkerRequest.newBuilder().setApp(APP).setRequestId(requestId).build();
    try {
      for (var node : service.retry(stub -> stub.releaseWorker(request)).getNodesList()) {
        System.out.println("released: " + node.getId());
      }
    } catch (InterruptedException stop) {
      // Stopping must not leave the worker behind, and releasing twice is safe.
      release(service, requestId);
    }
  }

  private static Void showAnError(Service service) throws StatusException, InterruptedException {
    var request = GetNodeRequest.newBuilder().setApp(APP).setNode("no-such-node").build();
    try {
      service.retry(stub -> stub.getNode(request));
    } catch (StatusException error) {
      if (!Service.reason(error).equals("NODE_NOT_FOUND")) {
        throw error;
      }
      System.out.println("expected error: " + Service.reason(error));
    }
    return null;
  }

  private static void stop(ExecutorService threads) {
    threads.shutdownNow();
    try {
      if (!threads.awaitTermination(10, SECONDS)) {
        System.err.println("gave up waiting for the service");
      }
    } catch (InterruptedException again) {
      Thread.currentThread().interrupt();
    }
  }
}
