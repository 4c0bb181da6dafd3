import io.grpc.CallOptions;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.MethodDescriptor;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.ClientCalls;
import java.io.ByteArrayInputStream;
import java.io.InputStream;
import java.util.Scanner;
import java.util.TreeSet;

/** For each line of input, calls the target 20 times, and prints who answered or the error. */
public class Client implements MethodDescriptor.Marshaller<String> {
  public InputStream stream(String text) {
    return new ByteArrayInputStream(text.getBytes());
  }

  public String parse(InputStream stream) {
    return new Scanner(stream).next();
  }

  public static void main(String[] args) {
    var channel = Grpc.newChannelBuilder(args[0], InsecureChannelCredentials.create()).build();
    var who =
        MethodDescriptor.newBuilder(new Client(), new Client())
            .setType(MethodDescriptor.MethodType.UNARY)
            .setFullMethodName("test.Member/Who")
            .build();
    for (var lines = new Scanner(System.in); lines.hasNextLine(); lines.nextLine()) {
      var answers = new TreeSet<String>();
      try {
        for (int call = 0; call < 20; call++) {
          answers.add(ClientCalls.blockingUnaryCall(channel, who, CallOptions.DEFAULT, ""));
        }
        System.out.println(String.join(" ", answers));
      } catch (StatusRuntimeException error) {
        System.out.println("error: " + error.getMessage().replace('\n', ' '));
      }
    }
  }
}
