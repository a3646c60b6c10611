import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** One scenario's topic, group and producer. */
final class Scene extends Clients {
  static final int QUEUES = 4;
  private static final boolean IS_ROCKETMQ = System.getenv("IS_ROCKETMQ") != null;
  private static final long PATIENCE_MS = 60_000;

  final String topic;
  final String group;
  final DefaultMQAdminExt admin;
  final DefaultMQProducer producer;

  Scene(String name, DefaultMQAdminExt admin) throws Exception {
    this.admin = admin;
    topic = name + "-" + ProcessHandle.current().pid();
    group = topic + "-readers";
    for (var broker : admin.examineBrokerClusterInfo().getBrokerAddrTable().values()) {
      var config = new TopicConfig(topic, QUEUES, QUEUES, 6);
      admin.createAndUpdateTopicConfig(broker.selectBrokerAddr(), config);
    }
    awaitRoute(topic);
    producer = producer(topic + "-writers");
  }

  /** The machine may be busy, and no scenario is about timeouts. */
  @Override
  <T extends ClientConfig> T configure(T client, Runnable shutdown) {
    client.setMqClientApiTimeout((int) PATIENCE_MS);
    if (client instanceof DefaultMQProducer sender) {
      sender.setSendMsgTimeout((int) PATIENCE_MS);
    }
    return super.configure(client, shutdown);
  }

  void awaitRoute(String name) throws Exception {
    await("a route to " + name, () -> failure(() -> admin.examineTopicRouteInfo(name)) == null);
  }

  Message message(String body) {
    return new Message(topic, body.getBytes(UTF_8));
  }

  SendResult send(Message message) throws Exception {
    SendResult sent = producer.send(message);
    same(SendStatus.SEND_OK, sent.getSendStatus());
    return sent;
  }

  /** Gives the bodies, sorted. They go round the queues. */
  List<String> sendMany(String prefix, int count) throws Exception {
    var bodies = IntStream.range(0, count).mapToObj(n -> "%s-%03d".formatted(prefix, n)).toList();
    for (int index = 0; index < count; index++) {
      producer.send(message(bodies.get(index)), Clients::byKey, index);
    }
    return bodies;
  }

  DefaultMQPushConsumer pushConsumer() throws Exception {
    return pushConsumer(topic, group);
  }

  /** Starts the consumer. The list grows with what it gets. */
  static List<MessageExt> collect(DefaultMQPushConsumer consumer) throws Exception {
    var got = new CopyOnWriteArrayList<MessageExt>();
    consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
      got.addAll(messages);
      return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    });
    consumer.start();
    return got;
  }

  static List<String> bodies(List<MessageExt> messages) {
    return messages.stream().map(Clients::text).sorted().toList();
  }

  static void expect(List<String> bodies, List<MessageExt> got) throws Exception {
    await(bodies.size() + " messages", () -> got.size() >= bodies.size());
    // For any that should not come.
    Thread.sleep(300);
    same(bodies.stream().sorted().toList(), bodies(got));
  }

  static void await(String what, Callable<Boolean> condition) throws Exception {
    awaitWithin(PATIENCE_MS, what, condition);
  }

  static void awaitWithin(long ms, String what, Callable<Boolean> condition) throws Exception {
    long deadline = System.currentTimeMillis() + ms;
    while (!condition.call()) {
      check(System.currentTimeMillis() < deadline, "gave up waiting for " + what);
      Thread.sleep(50);
    }
  }

  /** What it throws, or null. */
  static Exception failure(Callable<?> action) {
    try {
      action.call();
      return null;
    } catch (Exception error) {
      return error;
    }
  }

  /** A difference that docs/classic.md lists as deliberate. */
  static <T> T differs(T onGimbal, T onRocketMq) {
    return IS_ROCKETMQ ? onRocketMq : onGimbal;
  }

  static void same(Object expected, Object found) {
    check(Objects.equals(expected, found), "expected " + expected + ", found " + found);
  }

  static void check(boolean holds, String otherwise) {
    if (!holds) {
      throw new AssertionError(otherwise);
    }
  }
}
