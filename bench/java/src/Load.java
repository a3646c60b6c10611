import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.HashMap;
import java.util.Map;

/**
 * Runs one workload for each line of NAME=VALUE words, and stays warm in between. Each line that it
 * prints after "> " waits for an empty line in return.
 */
final class Load {
  private static final BufferedReader LINES = new BufferedReader(new InputStreamReader(System.in, UTF_8));

  public static void main(String[] arguments) {
    try {
      for (String line = LINES.readLine(); line != null; line = LINES.readLine()) {
        Map<String, String> settings = new HashMap<>();
        for (String word : line.split(" ")) {
          settings.put(word.split("=")[0], word.split("=")[1]);
        }
        run(arguments[0], arguments[1].split(","), settings);
      }
      System.exit(0);
    } catch (Exception error) {
      error.printStackTrace();
      System.exit(1);
    }
  }

  private static void run(String protocol, String[] addresses, Map<String, String> settings) throws Exception {
    var workload = new Workload(settings);
    var target = new Client.Target(addresses, settings.get("topic"), workload.batch > 1, workload.isFailover);
    Client client = switch (protocol) {
      case "classic" -> new Classic(target);
      case "grpc" -> new Grpc(target);
      case "kafka" -> new Kafka(target);
      case "nats" -> new Nats(target);
      case "rabbitmq" -> new RabbitMq(target);
      default -> throw new IllegalArgumentException(protocol);
    };
    workload.prepare(client);
    tell(Integer.toString(client.master()));
    tell(workload.run(client));
    client.close();
  }

  private static void tell(String line) throws Exception {
    System.out.println("> " + line);
    LINES.readLine();
  }
}
