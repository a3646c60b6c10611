package frame;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** One scenario's transcript, topic, group and clients. Each client stands for a process of its own. */
public final class Scene extends Transcript implements AutoCloseable {
  public static final int QUEUES = 4;
  /** The machine may be busy, and no scenario is about timeouts. */
  public static final int PATIENCE_MS = 90_000;
  /** The tag of the sentinels that {@link #drain} sends. A filter must let it through. */
  public static final String SENTINEL = "sentinel";

  private static final String PROCESS = Long.toString(System.currentTimeMillis(), Character.MAX_RADIX);
  private static final AtomicInteger SERIAL = new AtomicInteger();

  /** It exists, with {@link #QUEUES} queues. Begin other names with it: it is written as {@code <topic>}. */
  public final String topic = alias("t" + PROCESS + "x" + SERIAL.incrementAndGet() + "x", "topic");
  /** It does not exist yet. */
  public final String group = alias("g" + topic, "group");

  private final Deque<AutoCloseable> clients = new ConcurrentLinkedDeque<>();
  private DefaultMQProducer producer;
  private DefaultMQAdminExt admin;

  Scene(String name) throws Exception {
    super(name);
    Server.createTopic(topic, QUEUES, "");
  }

  /** Creates one more topic. {@code attributes} may be empty, or such as {@code +message.type=FIFO}. */
  public String topic(String suffix, int queues, String attributes) throws Exception {
    Server.createTopic(topic + "-" + suffix, queues, attributes);
    return topic + "-" + suffix;
  }

  /** Closes it when the scenario ends. */
  public <T extends AutoCloseable> T own(T client) {
    clients.push(client);
    return client;
  }

  /** Points a classic client at the server, and shuts it down when the scenario ends. */
  public <T extends ClientConfig> T configure(T client, Runnable shutdown) {
    client.setNamesrvAddr(Server.ADDRESS);
    client.setInstanceName(PROCESS + "-" + SERIAL.incrementAndGet());
    client.setMqClientApiTimeout(PATIENCE_MS);
    // Or it would learn of its retry topic after 30 s.
    client.setPollNameServerInterval(3000);
    if (client instanceof DefaultMQProducer sender) {
      sender.setSendMsgTimeout(PATIENCE_MS);
    }
    clients.push(shutdown::run);
    return client;
  }

  /** The scene's own, started. */
  public synchronized DefaultMQProducer producer() throws Exception {
    if (producer == null) {
      producer = newProducer();
      producer.start();
    }
    return producer;
  }

  /** Not started yet. */
  public DefaultMQProducer newProducer() {
    var made = new DefaultMQProducer(topic + "-writers", Server.SIGNER);
    return configure(made, made::shutdown);
  }

  /** The scene's own, started. */
  public synchronized DefaultMQAdminExt admin() throws Exception {
    if (admin == null) {
      admin = new DefaultMQAdminExt(Server.SIGNER, PATIENCE_MS);
      configure(admin, admin::shutdown).start();
    }
    return admin;
  }

  public DefaultMQPushConsumer pushConsumer() throws Exception {
    return pushConsumer(topic, group);
  }

  /** Not started yet. It has one thread, so that a sentinel overtakes nothing. */
  public DefaultMQPushConsumer pushConsumer(String topic, String group) throws Exception {
    var consumer = new DefaultMQPushConsumer(group, Server.SIGNER, new AllocateMessageQueueAveragely());
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.setConsumeThreadMin(1);
    consumer.setConsumeThreadMax(1);
    consumer.setAwaitTerminationMillisWhenShutdown(PATIENCE_MS);
    consumer.subscribe(topic, "*");
    return configure(consumer, consumer::shutdown);
  }

  /** Not started yet. */
  public DefaultLitePullConsumer litePullConsumer(String group) {
    var consumer = new DefaultLitePullConsumer(group, Server.SIGNER);
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    return configure(consumer, consumer::shutdown);
  }

  public Message message(String body) {
    return new Message(topic, body.getBytes(UTF_8));
  }

  public MessageQueue queue(int number) {
    return queue(topic, number);
  }

  public static MessageQueue queue(String topic, int number) {
    return new MessageQueue(topic, "gimbal", number);
  }

  /** To the first queue of its topic. */
  public SendResult send(Message message) throws Exception {
    return send(message, 0);
  }

  public SendResult send(Message message, int queue) throws Exception {
    return patiently(() -> producer().send(message, queue(message.getTopic(), queue)));
  }

  /** Gimbal holds a send for as long as a client waits by default, which a busy machine may outlast. */
  public static SendResult patiently(Callable<SendResult> send) throws Exception {
    long deadline = System.currentTimeMillis() + PATIENCE_MS;
    while (true) {
      try {
        return send.call();
      } catch (MQBrokerException error) {
        if (error.getResponseCode() != Server.UNAVAILABLE || System.currentTimeMillis() > deadline) {
          throw error;
        }
      }
    }
  }

  /** The bodies are the prefix and a number. They go round the queues. */
  public void sendMany(String prefix, int count) throws Exception {
    for (int index = 0; index < count; index++) {
      send(message("%s%02d".formatted(prefix, index)), index % QUEUES);
    }
  }

  /** Starts the consumer. The list grows with what it gets. */
  public List<MessageExt> collect(DefaultMQPushConsumer consumer) throws Exception {
    var got = new CopyOnWriteArrayList<MessageExt>();
    consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
      got.addAll(messages);
      return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    });
    consumer.start();
    return got;
  }

  public List<MessageExt> drain(List<MessageExt> got) throws Exception {
    return drain(got, topic, QUEUES);
  }

  /** Sends a sentinel to each queue, waits for them, and takes all that has come out of the list. */
  public List<MessageExt> drain(List<MessageExt> got, String topic, int queues) throws Exception {
    String body = SENTINEL + SERIAL.incrementAndGet();
    for (int queue = 0; queue < queues; queue++) {
      send(new Message(topic, SENTINEL, body.getBytes(UTF_8)), queue);
    }
    await("the sentinels", () ->
        got.stream().filter(it -> text(it).equals(body)).map(MessageExt::getQueueId).distinct().count() == queues);
    var taken = new ArrayList<>(got);
    got.removeAll(taken);
    taken.removeIf(message -> SENTINEL.equals(message.getTags()));
    return taken;
  }

  /** Sorted, with repeats. */
  public static List<String> bodies(List<? extends Message> messages) {
    return messages.stream().map(Scene::text).sorted().toList();
  }

  public static String text(Message message) {
    return new String(message.getBody(), UTF_8);
  }

  /** Waits for the first message with this body. */
  public static MessageExt find(List<MessageExt> got, String body) throws Exception {
    await(body, () -> got.stream().anyMatch(message -> text(message).equals(body)));
    return got.stream().filter(message -> text(message).equals(body)).findFirst().orElseThrow();
  }

  /** If the condition never holds, the scenario stops, and its transcript says so. */
  public static void await(String what, Callable<Boolean> condition) throws Exception {
    long deadline = System.currentTimeMillis() + PATIENCE_MS;
    while (!condition.call()) {
      if (System.currentTimeMillis() > deadline) {
        throw new TimeoutException("gave up waiting for " + what);
      }
      Thread.sleep(50);
    }
  }

  @Override
  public void close() {
    for (AutoCloseable client : clients) {
      try {
        client.close();
      } catch (Exception error) {
        System.err.println("a client did not close: " + error);
      }
    }
  }
}
