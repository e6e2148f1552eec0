package lebre.conformance;

import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.rabbitmq.client.ConnectionFactory;
import java.io.IOException;
import java.net.BindException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Path;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;

/** A broker process that keeps its data and its ports across restarts. */
final class Broker {
  private static final String HOST = "127.0.0.1";

  private final Path folder;
  private final int amqpPort = freePort(6_000);
  private final int httpPort = freePort(16_000);
  private Process process;

  Broker(Path folder) throws IOException {
    this.folder = folder;
  }

  void start() throws IOException {
    var command =
        new ProcessBuilder(
            System.getProperty("serve.script"),
            folder.toString(),
            Integer.toString(amqpPort),
            Integer.toString(httpPort));
    var log = Path.of("surefire-reports", "broker.log").toAbsolutePath().toFile();
    process = command.redirectError(ProcessBuilder.Redirect.appendTo(log)).start();
    assertNotNull(process.inputReader().readLine(), "the broker did not start: see " + log);
  }

  void stop() throws InterruptedException {
    // Process.destroy would also close the broker's output under it.
    process.toHandle().destroy();
    boolean stopped = process.waitFor(60, TimeUnit.SECONDS);
    process.destroyForcibly();
    assertTrue(stopped, "the broker ignored SIGTERM");
  }

  void restart() throws IOException, InterruptedException {
    stop();
    start();
  }

  ConnectionFactory connectionFactory() {
    var factory = new ConnectionFactory();
    factory.setHost(HOST);
    factory.setPort(amqpPort);
    return factory;
  }

  /** Stays below the ephemeral range, where a client could take the port during a restart. */
  private static int freePort(int lowest) throws IOException {
    for (int attempt = 1; ; attempt++) {
      int port = lowest + ThreadLocalRandom.current().nextInt(4_000);
      try (var socket = new ServerSocket(port, 1, InetAddress.getByName(HOST))) {
        return socket.getLocalPort();
      } catch (BindException taken) {
        if (attempt == 100) {
          throw taken;
        }
      }
    }
  }
}
