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
import java.util.Collection;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.Message;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.client.java.message.MessageViewImpl;

/** Drives the official Java client. The protocol is in ../../README.md. */
public final class Driver {
  private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();
  private static final HexFormat HEX = HexFormat.of();
  /** The client's exceptions give the server's code only in their text. */
  private static final Pattern RESPONSE_CODE = Pattern.compile("response-code=(\\d+)");
  private static final Gson GSON = new Gson();

  private final PrintStream output = new PrintStream(System.out, true, StandardCharsets.UTF_8);
  private final AtomicInteger numbers = new AtomicInteger();
  private final Map<Integer, Closeable> clients = new ConcurrentHashMap<>();
  private final Map<Integer, MessageView> received = new ConcurrentHashMap<>();
  private final Map<Integer, Transaction> transactions = new ConcurrentHashMap<>();
  private final Map<Integer, CompletableFuture<String>> calls = new ConcurrentHashMap<>();

  private record Request(
      long id, String op, String endpoints, String topic, String group, String filter,
      String filter_type, int wait_s, int client, Fields message, boolean transactional,
      int transaction, String recall_handle, int max, int invisible_s, int delivery, int call,
      String answer, String access_key, String secret, String namespace) {}

  private record Fields(
      String topic, String body, String tag, Collection<String> keys,
      Map<String, String> properties, String message_group, Long deliver_at_ms) {}

  private record Delivery(
      int index, String id, int attempt, long born_at_ms, String born_host, boolean corrupted,
      Fields message) {}

  private record Refusal(Integer code, String text) {}

  public static void main(String[] arguments) throws IOException {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    var driver = new Driver();
    System.setOut(System.err);
    var threads = Executors.newCachedThreadPool();
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      var request = GSON.fromJson(line, Request.class);
      threads.execute(() -> driver.serve(request));
    }
    System.exit(0);
  }

  private void serve(Request request) {
    Map<String, ?> reply;
    try {
      reply = Map.of("Ok", perform(request));
    } catch (ClientException | IOException | RuntimeException error) {
      reply = Map.of("Err", refusal(error));
    }
    output.println(GSON.toJson(Map.of("id", request.id, "reply", reply)));
  }

  private Map<String, ?> perform(Request request) throws ClientException, IOException {
    return switch (request.op) {
      case "descriptors" -> descriptors();
      case "producer" -> started(
          request,
          PROVIDER.newProducerBuilder()
              .setClientConfiguration(configuration(request))
              .setTopics(request.topic)
              .setTransactionChecker(view -> TransactionResolution.valueOf(call(request, view)))
              .build());
      case "simple_consumer" -> started(
          request,
          PROVIDER.newSimpleConsumerBuilder()
              .setClientConfiguration(configuration(request))
              .setConsumerGroup(request.group)
              .setSubscriptionExpressions(subscription(request))
              .setAwaitDuration(Duration.ofSeconds(request.wait_s))
              .build());
      case "push_consumer" -> started(
          request,
          PROVIDER.newPushConsumerBuilder()
              .setClientConfiguration(configuration(request))
              .setConsumerGroup(request.group)
              .setSubscriptionExpressions(subscription(request))
              .setMessageListener(view -> call(request, view).equals("SUCCESS")
                  ? ConsumeResult.SUCCESS
                  : ConsumeResult.FAILURE)
              .build());
      case "close" -> {
        clients.get(request.client).close();
        yield Map.of();
      }
      case "send" -> send(request);
      case "commit" -> {
        transactions.get(request.transaction).commit();
        yield Map.of();
      }
      case "rollback" -> {
        transactions.get(request.transaction).rollback();
        yield Map.of();
      }
      case "recall" -> {
        var receipt = producer(request).recallMessage(request.topic, request.recall_handle);
        yield Map.of("id", receipt.getMessageId().toString());
      }
      case "answer" -> {
        calls.remove(request.call).complete(request.answer.toUpperCase(Locale.ROOT));
        yield Map.of();
      }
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

  private Map<String, ?> started(Request request, Closeable client) {
    clients.put(request.client, client);
    return Map.of();
  }

  /** Asks the test what the handler or checker of the client that {@code start} made returns. */
  private String call(Request start, MessageView view) {
    int number = numbers.incrementAndGet();
    var answer = new CompletableFuture<String>();
    calls.put(number, answer);
    output.println(
        GSON.toJson(Map.of("call", number, "client", start.client, "delivery", delivery(view))));
    return answer.join();
  }

  private Producer producer(Request request) {
    return (Producer) clients.get(request.client);
  }

  private SimpleConsumer consumer(Request request) {
    return (SimpleConsumer) clients.get(request.client);
  }

  private Map<String, ?> send(Request request) throws ClientException {
    Producer producer = producer(request);
    Message message = toMessage(request.message);
    var reply = new HashMap<String, Object>();
    SendReceipt receipt;
    if (request.transactional) {
      Transaction transaction = producer.beginTransaction();
      receipt = producer.send(message, transaction);
      int number = numbers.incrementAndGet();
      transactions.put(number, transaction);
      reply.put("transaction", number);
    } else {
      receipt = producer.send(message);
    }
    reply.put("id", receipt.getMessageId().toString());
    if (request.message.deliver_at_ms != null) {
      reply.put("recall_handle", receipt.getRecallHandle());
    }
    return reply;
  }

  private Delivery delivery(MessageView view) {
    int index = numbers.incrementAndGet();
    received.put(index, view);
    ByteBuffer buffer = view.getBody();
    byte[] body = new byte[buffer.remaining()];
    buffer.get(body);
    var fields = new Fields(
        view.getTopic(), HEX.formatHex(body), view.getTag().orElse(null), view.getKeys(),
        view.getProperties(), view.getMessageGroup().orElse(null),
        view.getDeliveryTimestamp().orElse(null));
    return new Delivery(
        index, view.getMessageId().toString(), view.getDeliveryAttempt(),
        view.getBornTimestamp(), view.getBornHost(), ((MessageViewImpl) view).isCorrupted(),
        fields);
  }

  private static Map<String, ?> descriptors() {
    var files = Stream.of(MQDomain.getDescriptor(), MQService.getDescriptor());
    return Map.of("files", files.map(file -> HEX.formatHex(file.toProto().toByteArray())).toList());
  }

  private static ClientConfiguration configuration(Request request) {
    var builder = ClientConfiguration.newBuilder().setEndpoints(request.endpoints);
    builder.setNamespace(request.namespace);
    if (!request.access_key.isEmpty()) {
      builder.setCredentialProvider(
          new StaticSessionCredentialsProvider(request.access_key, request.secret));
    }
    return builder.build();
  }

  private static Map<String, FilterExpression> subscription(Request request) {
    var type =
        request.filter_type.equals("sql") ? FilterExpressionType.SQL92 : FilterExpressionType.TAG;
    return Map.of(request.topic, new FilterExpression(request.filter, type));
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
