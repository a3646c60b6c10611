package grpc;

import static java.nio.charset.StandardCharsets.UTF_8;

import frame.Scene;
import frame.Server;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.MessageListener;
import org.apache.rocketmq.client.apis.consumer.PushConsumer;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.TransactionChecker;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.client.java.misc.Utilities;

/** Makes a scene's gRPC clients. Each is started, and is closed when the scene ends. */
public final class Clients {
  /** RocketMQ polls for no less. */
  static final Duration POLL = Duration.ofSeconds(5);
  static final Duration AN_HOUR = Duration.ofHours(1);

  private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();
  private static final Set<String> GROUPS = ConcurrentHashMap.newKeySet();

  private final Scene scene;
  final ClientConfiguration configuration;

  public Clients(Scene scene) {
    this(scene, "");
  }

  Clients(Scene scene, String namespace) {
    this.scene = scene;
    var builder = ClientConfiguration.newBuilder()
        .setEndpoints(Server.ENDPOINTS)
        .setNamespace(namespace)
        .setRequestTimeout(Duration.ofMillis(Scene.PATIENCE_MS));
    if (Server.ACCESS_KEY != null) {
      builder.setCredentialProvider(new StaticSessionCredentialsProvider(Server.ACCESS_KEY, Server.SECRET));
    }
    configuration = builder.build();
    scene.alias('"' + Utilities.hostName() + '"', "this machine's name");
  }

  /** A new topic of one queue. RocketMQ takes gRPC sends only where the topic has their type. */
  public String topic(String type) throws Exception {
    return topic(type, 1);
  }

  public String topic(String type, int queues) throws Exception {
    return scene.topic(type, queues, "+message.type=" + type);
  }

  /** RocketMQ starts a gRPC consumer only in a group that exists. The first call for a name counts. */
  static String group(String name, int maxRetries, boolean isOrderly) throws Exception {
    if (GROUPS.add(name)) {
      Server.createGroup(name, maxRetries, isOrderly);
    }
    return name;
  }

  /** With the default settings. */
  static String group(String name) throws Exception {
    return group(name, 16, false);
  }

  public Producer producer(String... topics) throws ClientException {
    return producer(message -> TransactionResolution.UNKNOWN, topics);
  }

  Producer producer(TransactionChecker checker, String... topics) throws ClientException {
    return scene.own(PROVIDER.newProducerBuilder()
        .setClientConfiguration(configuration)
        .setTransactionChecker(checker)
        .setTopics(topics)
        .build());
  }

  public SimpleConsumer consumer(String topic) throws Exception {
    return consumer(topic, scene.group, FilterExpression.SUB_ALL);
  }

  SimpleConsumer consumer(String topic, String group, FilterExpression filter) throws Exception {
    return consumerOfAnyGroup(topic, group(group), filter);
  }

  SimpleConsumer consumerOfAnyGroup(String topic, String group, FilterExpression filter) throws ClientException {
    return scene.own(PROVIDER.newSimpleConsumerBuilder()
        .setClientConfiguration(configuration)
        .setConsumerGroup(group)
        .setSubscriptionExpressions(new HashMap<>(Map.of(topic, filter)))
        .setAwaitDuration(POLL)
        .build());
  }

  PushConsumer pushConsumer(String topic, MessageListener listener) throws Exception {
    return scene.own(PROVIDER.newPushConsumerBuilder()
        .setClientConfiguration(configuration)
        .setConsumerGroup(group(scene.group))
        .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL))
        .setMessageListener(listener)
        .build());
  }

  public static MessageBuilder message(String topic, String body) {
    return PROVIDER.newMessageBuilder().setTopic(topic).setBody(body.getBytes(UTF_8));
  }

  /** Waits for one message, and leaves it unacknowledged. */
  static MessageView hold(SimpleConsumer consumer, Duration invisible) throws Exception {
    var got = new ArrayList<MessageView>();
    Scene.await("a message", () -> got.addAll(consumer.receive(1, invisible)));
    return got.get(0);
  }

  /** Receives and acknowledges until it has {@code count} messages, and then until a poll is empty. */
  public static List<MessageView> drain(SimpleConsumer consumer, int count) throws Exception {
    var got = new ArrayList<MessageView>();
    Scene.await(count + " messages", () -> {
      List<MessageView> batch = consumer.receive(32, AN_HOUR);
      for (MessageView message : batch) {
        consumer.ack(message);
      }
      return !got.addAll(batch) && got.size() >= count;
    });
    return got;
  }

  /** Writes which messages came, and then how each differs from the one whose text is {@code model}. */
  void seeEach(List<MessageView> got, String model) {
    scene.see("arrived", sortedTexts(got));
    var sorted = new ArrayList<>(got);
    sorted.sort(Comparator.comparing((MessageView message) -> !text(message).equals(model))
        .thenComparing(Clients::text));
    scene.see("got " + model, sorted.remove(0));
    sorted.forEach(message -> scene.seeChanges("got " + text(message), message, "got " + model));
  }

  /** Without the padding of a large body. */
  public static String text(MessageView message) {
    return UTF_8.decode(message.getBody()).toString().strip();
  }

  static List<String> texts(List<MessageView> messages) {
    return messages.stream().map(Clients::text).toList();
  }

  static List<String> sortedTexts(List<MessageView> messages) {
    return texts(messages).stream().sorted().toList();
  }
}
