package example;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.grpc.Grpc;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.StatusException;
import io.grpc.TlsChannelCredentials;
import io.grpc.stub.MetadataUtils;
import java.io.File;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import watchbill.v1.ClusterServiceGrpc;
import watchbill.v1.ClusterServiceGrpc.ClusterServiceBlockingV2Stub;

/** The replicas that the environment names. */
final class Service {
  interface Call<T> {
    T on(ClusterServiceBlockingV2Stub stub) throws StatusException, InterruptedException;
  }

  private final List<ManagedChannel> channels = new ArrayList<>();
  private final AtomicInteger current = new AtomicInteger();

  Service() throws IOException {
    var tls = TlsChannelCredentials.newBuilder();
    if (!setting("CA", "").isEmpty()) {
      tls.trustManager(new File(setting("CA", "")));
    }
    var headers = new Metadata();
    headers.put(key("authorization"), "Bearer " + setting("TOKEN", ""));
    for (var address : setting("SERVER", "127.0.0.1:7400").split(",")) {
      channels.add(
          Grpc.newChannelBuilder(address.strip(), tls.build())
              .intercept(MetadataUtils.newAttachHeadersInterceptor(headers))
              .keepAliveTime(10, SECONDS)
              .keepAliveTimeout(5, SECONDS)
              .build());
    }
  }

  /** Makes a call on one replica after another, until it succeeds or fails for good. */
  <T> T retry(Call<T> call) throws StatusException, InterruptedException {
    while (true) {
      int index = current.get();
      var channel = channels.get(index);
      try {
        return call.on(ClusterServiceGrpc.newBlockingV2Stub(channel));
      } catch (StatusException error) {
        if (Thread.interrupted()) {
          throw new InterruptedException();
        }
        if (!isPassing(error)) {
          throw error;
        }
        System.err.println("retrying: " + error.getMessage());
        current.compareAndSet(index, (index + 1) % channels.size());
        // By default, a channel waits up to two minutes before it tries again.
        channel.resetConnectBackoff();
        Thread.sleep(500);
      }
    }
  }

  /** Empty for an error that did not come from the service. */
  static String reason(StatusException error) {
    var trailers = error.getTrailers();
    var reason = trailers == null ? null : trailers.get(key("watchbill-reason"));
    return reason == null ? "" : reason;
  }

  static String setting(String name, String fallback) {
    return System.getenv().getOrDefault("WATCHBILL_" + name, fallback).strip();
  }

  private static boolean isPassing(StatusException error) {
    var reason = reason(error);
    return switch (error.getStatus().getCode()) {
      case UNAVAILABLE -> true;
      case CANCELLED, DEADLINE_EXCEEDED, INTERNAL, UNKNOWN ->
          reason.isEmpty() || reason.equals("SESSION_EXPIRED");
      default -> reason.equals("RATE_LIMITED");
    };
  }

  private static Metadata.Key<String> key(String name) {
    return Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER);
  }
}
