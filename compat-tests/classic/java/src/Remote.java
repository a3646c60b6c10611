import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.Callable;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** An application that a test steers. compat-tests/README.md has its lines. */
final class Remote {
  /** Enough for every queue under every broker name. */
  private static final int KEYS = 24;

  private final Clients clients = new Clients();
  private final Map<String, Runnable> shutdowns = new HashMap<>();
  private final Map<String, DefaultLitePullConsumer> pollers = new HashMap<>();
  private volatile boolean isStreaming = true;

  public static void main(String[] arguments) throws Exception {
    var remote = new Remote();
    var producer = remote.clients.producer("remote");
    // A cold JVM on a busy machine spends its first request's 3 s on loading classes.
    failure(() -> producer.fetchPublishMessageQueues("RMQ_SYS_TRACE_TOPIC"));
    var lines = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = lines.readLine(); line != null; line = lines.readLine()) {
      try {
        remote.obey(line.split(" "), producer);
        report("done");
      } catch (Exception error) {
        report("failed " + error.toString().replace('\n', ' '));
      }
    }
    System.exit(0);
  }

  private void obey(String[] words, DefaultMQProducer producer) throws Exception {
    switch (words[0]) {
      case "send" -> producer.send(new Message(words[1], words[2].getBytes(UTF_8)));
      case "stream" -> new Thread(() -> stream(producer, words[1], words[2].equals("keyed"))).start();
      case "dam" -> isStreaming = false;
      case "consume" -> consume(words[1], words[2], words[3], words[4], words.length > 5 ? words[5] : "*");
      case "poll" -> poll(words[1], Integer.parseInt(words[2]));
      case "close" -> shutdowns.remove(words[1]).run();
      default -> throw new IllegalArgumentException(words[0]);
    }
  }

  /** Sends each message until it is acknowledged. */
  private void stream(DefaultMQProducer producer, String topic, boolean isKeyed) {
    for (int number = 0; isStreaming; number++) {
      var message = new Message(topic, Integer.toString(number).getBytes(UTF_8));
      int key = number % KEYS;
      while (failure(() -> {
        Thread.sleep(20);
        return isKeyed ? producer.send(message, Clients::byKey, key) : producer.send(message);
      }) != null) {
        report("refused " + topic);
      }
      report("sent " + topic + " " + number);
    }
    report("dammed " + topic);
  }

  private void consume(String name, String topic, String group, String way, String tags) throws Exception {
    if (way.equals("lite")) {
      var poller = clients.litePullConsumer(group);
      poller.subscribe(topic, tags);
      poller.start();
      pollers.put(name, poller);
      shutdowns.put(name, poller::shutdown);
      return;
    }
    var consumer = clients.pushConsumer(topic, group);
    consumer.subscribe(topic, tags);
    if (way.equals("orderly")) {
      consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
        messages.forEach(message -> got(name, message));
        return Clients.text(messages.get(0)).equals("poison")
            ? ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT
            : ConsumeOrderlyStatus.SUCCESS;
      });
    } else {
      consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
        messages.forEach(message -> got(name, message));
        return way.equals("failing")
            ? ConsumeConcurrentlyStatus.RECONSUME_LATER
            : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
      });
    }
    consumer.start();
    shutdowns.put(name, consumer::shutdown);
  }

  // The later client calls it `commit`.
  @SuppressWarnings("deprecation")
  private void poll(String name, int count) {
    var poller = pollers.get(name);
    for (int left = count; left > 0; ) {
      var messages = poller.poll(100);
      messages.forEach(message -> got(name, message));
      left -= messages.size();
    }
    poller.commitSync();
  }

  /** What it throws, or null. */
  private static Exception failure(Callable<?> action) {
    try {
      action.call();
      return null;
    } catch (Exception error) {
      return error;
    }
  }

  private static void got(String name, MessageExt message) {
    report("got " + name + " " + message.getQueueId() + " " + Clients.text(message));
  }

  private static synchronized void report(String event) {
    System.out.println("> " + event);
  }
}
