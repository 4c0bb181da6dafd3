import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpsConfigurator;
import com.sun.net.httpserver.HttpsServer;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.security.KeyFactory;
import java.security.KeyStore;
import java.security.MessageDigest;
import java.security.PrivateKey;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.concurrent.Executors;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.SSLContext;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.security.Credentials;

/** Serves the driver's calls, as JSON over TLS. Later drivers must keep /v1, for older masters. */
final class Api {
  private static final int THREADS = 16;
  private static final int BACKLOG = 128;

  private final ObjectMapper json = new ObjectMapper();
  private final Credentials secrets;
  private HttpsServer server;

  Api(Credentials secrets) {
    this.secrets = secrets;
  }

  InetSocketAddress bind(String host) throws IOException, GeneralSecurityException {
    System.setProperty("sun.net.httpserver.nodelay", "true");
    System.setProperty("sun.net.httpserver.maxReqTime", "30");
    server = HttpsServer.create(new InetSocketAddress(host, 0), BACKLOG);
    server.setHttpsConfigurator(new HttpsConfigurator(tls()));
    server.setExecutor(Executors.newFixedThreadPool(THREADS));
    return server.getAddress();
  }

  void serve(Jobs jobs) {
    server.createContext("/v1/", exchange -> handle(exchange, jobs));
    server.start();
  }

  private void handle(HttpExchange exchange, Jobs jobs) throws IOException {
    try {
      String presented = String.valueOf(exchange.getRequestHeaders().getFirst("Authorization"));
      if (!MessageDigest.isEqual(presented.getBytes(StandardCharsets.UTF_8), secret("password"))) {
        answer(exchange, 401, "Only the service that started this master may call it.");
        return;
      }
      JsonNode body = json.readTree(exchange.getRequestBody());
      switch (exchange.getRequestURI().getPath()) {
        case "/v1/start":
          answer(exchange, 200, jobs.start(json.treeToValue(body, Order.class)));
          break;
        case "/v1/list":
          answer(exchange, 200, jobs.describe(json.treeToValue(body, int[].class)));
          break;
        case "/v1/cancel":
          jobs.cancel(body.get("number").asInt(), body.get("tag").asText());
          answer(exchange, 200, "");
          break;
        default:
          answer(exchange, 404, "There is no such call.");
      }
    } catch (Jobs.RefusedException refusal) {
      answer(exchange, 422, refusal.getMessage());
    } catch (Jobs.ClosedException closed) {
      answer(exchange, 410, "It takes no more jobs.");
    } finally {
      exchange.close();
    }
  }

  private void answer(HttpExchange exchange, int status, Object value) throws IOException {
    byte[] bytes = json.writeValueAsBytes(value);
    exchange.sendResponseHeaders(status, bytes.length);
    exchange.getResponseBody().write(bytes);
  }

  private SSLContext tls() throws IOException, GeneralSecurityException {
    PrivateKey key =
        KeyFactory.getInstance("EC").generatePrivate(new PKCS8EncodedKeySpec(secret("key")));
    Certificate certificate =
        CertificateFactory.getInstance("X.509")
            .generateCertificate(new ByteArrayInputStream(secret("certificate")));
    char[] noPassword = new char[0];
    KeyStore store = KeyStore.getInstance("JKS");
    store.load(null, null);
    store.setKeyEntry("master", key, noPassword, new Certificate[] {certificate});
    KeyManagerFactory keys = KeyManagerFactory.getInstance(KeyManagerFactory.getDefaultAlgorithm());
    keys.init(store, noPassword);
    SSLContext context = SSLContext.getInstance("TLS");
    context.init(keys.getKeyManagers(), null, null);
    return context;
  }

  private byte[] secret(String name) {
    return secrets.getSecretKey(new Text("watchbill." + name));
  }
}
