package example;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import com.google.protobuf.Duration;
import io.grpc.Status;
import io.grpc.StatusException;
import io.grpc.stub.BlockingClientCall;
import java.util.UUID;
import java.util.concurrent.TimeoutException;
import watchbill.v1.ClusterServiceGrpc.ClusterServiceBlockingV2Stub;
import watchbill.v1.Goodbye;
import watchbill.v1.Heartbeat;
import watchbill.v1.Join;
import watchbill.v1.MemberState;
import watchbill.v1.RegisterRequest;
import watchbill.v1.RegisterResponse;
import watchbill.v1.Role;

/** Keeps an address listed as a ready supervisor, until its thread is interrupted. */
final class Registration implements Service.Call<Void> {
  private final Join.Builder join;
  private BlockingClientCall<RegisterRequest, RegisterResponse> stream;
  private long intervalMillis;

  Registration(String app, String address) {
    join =
        Join.newBuilder()
            .setApp(app)
            .setRole(Role.ROLE_SUPERVISOR)
            .setAddress(address)
            .setState(MemberState.MEMBER_STATE_READY)
            .setRequestId(UUID.randomUUID().toString())
            // Long enough to find a stream broken at the next heartbeat, and open another.
            .setReconnectGrace(Duration.newBuilder().setSeconds(5));
  }

  /** Runs one stream. It leaves the session's id in the join, for the next stream to resume. */
  @Override
  public Void on(ClusterServiceBlockingV2Stub stub) throws StatusException, InterruptedException {
    stream = stub.register();
    intervalMillis = 5000;
    try {
      join.setAttempt(join.getAttempt() + 1);
      var answer = exchange(RegisterRequest.newBuilder().setJoin(join));
      var interval = answer.getHeartbeatInterval();
      intervalMillis = interval.getSeconds() * 1000 + interval.getNanos() / 1_000_000;
      join.setSessionId(answer.getSessionId());
      System.out.println("session: " + answer.getSessionId());
      while (true) {
        Thread.sleep(intervalMillis);
        exchange(RegisterRequest.newBuilder().setHeartbeat(Heartbeat.getDefaultInstance()));
      }
    } catch (InterruptedException stop) {
      exchange(RegisterRequest.newBuilder().setGoodbye(Goodbye.getDefaultInstance()));
      return null;
    } finally {
      stream.cancel("done", null);
    }
  }

  private RegisterResponse exchange(RegisterRequest.Builder request)
      throws StatusException, InterruptedException {
    try {
      stream.write(request.build(), intervalMillis, MILLISECONDS);
      return stream.read(intervalMillis, MILLISECONDS);
    } catch (TimeoutException silence) {
      throw Status.UNAVAILABLE.withDescription("the replica is silent").asException();
    }
  }
}
