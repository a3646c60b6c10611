import apache.rocketmq.v2.MQDomain;
import apache.rocketmq.v2.MQService;
import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.Closeable;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.Message;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.client.java.message.MessageViewImpl;

/** Drives the official Java client: one JSON request per line in, one JSON reply per line out. */
public final class Driver {
  private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();
  private static final HexFormat HEX = HexFormat.of();
  /** The client's exceptions give the server's code only in their text. */
  private static final Pattern RESPONSE_CODE = Pattern.compile("response-code=(\\d+)");

  // Requests name these by index.
  private final List<Closeable> clients = new ArrayList<>();
  private final List<MessageView> received = new ArrayList<>();

  private record Request(
      String op, String endpoints, String topic, String group, String filter, int wait_s,
      int client, Fields message, boolean transactional, int max, int invisible_s, int delivery) {}

  private record Fields(
      String topic, String body, String tag, Collection<String> keys,
      Map<String, String> properties, String message_group, Long deliver_at_ms) {}

  private record Delivery(
      int index, String id, int attempt, long born_at_ms, String born_host, boolean corrupted,
      Fields message) {}

  private record Refusal(Integer code, String text) {}

  public static void main(String[] arguments) throws IOException {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    var output = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    System.setOut(System.err);
    var driver = new Driver();
    var gson = new Gson();
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      Map<String, ?> reply;
      try {
        reply = Map.of("Ok", driver.perform(gson.fromJson(line, Request.class)));
      } catch (ClientException | IOException | RuntimeException error) {
        reply = Map.of("Err", refusal(error));
      }
      output.println(gson.toJson(reply));
    }
    System.exit(0);
  }

  private Map<String, ?> perform(Request request) throws ClientException, IOException {
    return switch (request.op) {
      case "descriptors" -> descriptors();
      case "producer" -> started(
          PROVIDER.newProducerBuilder()
              .setClientConfiguration(configuration(request))
              .setTopics(request.topic)
              .setTransactionChecker(message -> TransactionResolution.UNKNOWN)
              .build());
      case "simple_consumer" -> started(
          PROVIDER.newSimpleConsumerBuilder()
              .setClientConfiguration(configuration(request))
              .setConsumerGroup(request.group)
              .setSubscriptionExpressions(subscription(request))
              .setAwaitDuration(Duration.ofSeconds(request.wait_s))
              .build());
      case "push_consumer" -> started(
          PROVIDER.newPushConsumerBuilder()
              .setClientConfiguration(configuration(request))
              .setConsumerGroup(request.group)
              .setSubscriptionExpressions(subscription(request))
              .setMessageListener(message -> ConsumeResult.SUCCESS)
              .build());
      case "close" -> {
        clients.get(request.client).close();
        yield Map.of();
      }
      case "send" -> Map.of("id", send(request).getMessageId().toString());
      case "receive" -> {
        var messages = consumer(request).receive(request.max, invisible(request));
        yield Map.of("deliveries", messages.stream().map(this::delivery).toList());
      }
      case "ack" -> {
        consumer(request).ack(received.get(request.delivery));
        yield Map.of();
      }
      case "change_invisible" -> {
        var message = received.get(request.delivery);
        consumer(request).changeInvisibleDuration(message, invisible(request));
        yield Map.of();
      }
      default -> throw new IllegalArgumentException("unknown operation " + request.op);
    };
  }

  private Map<String, ?> started(Closeable client) {
    clients.add(client);
    return Map.of("client", clients.size() - 1);
  }

  private SimpleConsumer consumer(Request request) {
    return (SimpleConsumer) clients.get(request.client);
  }

  private SendReceipt send(Request request) throws ClientException {
    var producer = (Producer) clients.get(request.client);
    Message message = toMessage(request.message);
    return request.transactional
        ? producer.send(message, producer.beginTransaction())
        : producer.send(message);
  }

  private Delivery delivery(MessageView view) {
    received.add(view);
    ByteBuffer buffer = view.getBody();
    byte[] body = new byte[buffer.remaining()];
    buffer.get(body);
    var fields = new Fields(
        view.getTopic(), HEX.formatHex(body), view.getTag().orElse(null), view.getKeys(),
        view.getProperties(), view.getMessageGroup().orElse(null),
        view.getDeliveryTimestamp().orElse(null));
    return new Delivery(
        received.size() - 1, view.getMessageId().toString(), view.getDeliveryAttempt(),
        view.getBornTimestamp(), view.getBornHost(), ((MessageViewImpl) view).isCorrupted(),
        fields);
  }

  private static Map<String, ?> descriptors() {
    var files = Stream.of(MQDomain.getDescriptor(), MQService.getDescriptor());
    return Map.of("files", files.map(file -> HEX.formatHex(file.toProto().toByteArray())).toList());
  }

  private static ClientConfiguration configuration(Request request) {
    return ClientConfiguration.newBuilder().setEndpoints(request.endpoints).build();
  }

  private static Map<String, FilterExpression> subscription(Request request) {
    return Map.of(request.topic, new FilterExpression(request.filter));
  }

  private static Duration invisible(Request request) {
    return Duration.ofSeconds(request.invisible_s);
  }

  private static Message toMessage(Fields fields) {
    MessageBuilder builder = PROVIDER.newMessageBuilder()
        .setTopic(fields.topic)
        .setBody(HEX.parseHex(fields.body))
        .setKeys(fields.keys.toArray(String[]::new));
    fields.properties.forEach(builder::addProperty);
    if (fields.tag != null) {
      builder.setTag(fields.tag);
    }
    if (fields.message_group != null) {
      builder.setMessageGroup(fields.message_group);
    }
    if (fields.deliver_at_ms != null) {
      builder.setDeliveryTimestamp(fields.deliver_at_ms);
    }
    return builder.build();
  }

  private static Refusal refusal(Throwable error) {
    var text = new StringBuilder(error.toString());
    for (Throwable cause = error.getCause(); cause != null; cause = cause.getCause()) {
      text.append("; caused by ").append(cause);
    }
    Matcher code = RESPONSE_CODE.matcher(text);
    return new Refusal(code.find() ? Integer.valueOf(code.group(1)) : null, text.toString());
  }
}
