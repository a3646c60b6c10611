package classic;

import frame.Scene;
import frame.Server;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Ways to read that several scenarios share. */
@SuppressWarnings("deprecation")
public final class Reading {
  private Reading() {}

  /** Started. */
  public static DefaultMQPullConsumer pullConsumer(Scene scene, String group) throws Exception {
    var consumer = new DefaultMQPullConsumer(group, Server.SIGNER);
    consumer.setConsumerPullTimeoutMillis(Scene.PATIENCE_MS);
    scene.configure(consumer, consumer::shutdown).start();
    return consumer;
  }

  static void sendHeartbeat(DefaultMQPullConsumer consumer) {
    var client = consumer.getDefaultMQPullConsumerImpl().getRebalanceImpl().getmQClientFactory();
    client.updateTopicRouteInfoFromNameServer();
    client.sendHeartbeatToAllBrokerWithLock();
  }

  /** The client learns from a heartbeat that the broker knows SQL. */
  static void awaitSql(DefaultMQPullConsumer consumer, MessageQueue queue) throws Exception {
    Scene.await("a heartbeat", () -> {
      try {
        return consumer.pull(queue, MessageSelector.bySql("TAGS IS NULL"), 0, 1) != null;
      } catch (MQClientException notYet) {
        sendHeartbeat(consumer);
        return false;
      }
    });
  }

  /** A pull's result in one line, with only the bodies of its messages. */
  public static String summary(PullResult result) {
    var found = Objects.requireNonNullElse(result.getMsgFoundList(), List.<MessageExt>of());
    return "%s %s, next %d, from %d to %d".formatted(result.getPullStatus(), Scene.bodies(found),
        result.getNextBeginOffset(), result.getMinOffset(), result.getMaxOffset());
  }

  /** RocketMQ puts a message into its queue a moment after it has answered the send. */
  public static void awaitEnd(Scene scene, MessageQueue queue, long end) throws Exception {
    Scene.await("the queue's end", () -> scene.producer().maxOffset(queue) >= end);
  }

  /** Polls until so many have come. */
  public static List<MessageExt> poll(DefaultLitePullConsumer consumer, int count) throws Exception {
    var got = new ArrayList<MessageExt>();
    Scene.await(count + " messages", () -> {
      got.addAll(consumer.poll(100));
      return got.size() >= count;
    });
    return got;
  }

  /** The numbers of the topic's queues that the consumer has taken. */
  static Set<Integer> ownedQueues(DefaultMQPushConsumer consumer, String topic) {
    var queues = consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().keySet();
    return queues.stream().filter(queue -> queue.getTopic().equals(topic))
        .map(MessageQueue::getQueueId).collect(Collectors.toSet());
  }

  /** The enum is in another package in each version. */
  static DefaultMQPushConsumer broadcaster(Scene scene) throws Exception {
    var consumer = scene.pushConsumer();
    consumer.setMessageModel(Enum.valueOf(consumer.getMessageModel().getDeclaringClass(), "BROADCASTING"));
    return consumer;
  }

  static void startOrderly(DefaultMQPushConsumer consumer, MessageListenerOrderly listener) throws Exception {
    consumer.setSuspendCurrentQueueTimeMillis(50);
    consumer.registerMessageListener(listener);
    consumer.start();
  }

  static boolean hasDeadLetter(Scene scene) throws Exception {
    String topic = "%DLQ%" + scene.group;
    return Server.hasRoute(topic) && scene.admin().maxOffset(Scene.queue(topic, 0)) > 0;
  }

  /** Waits for the first. */
  static List<MessageExt> deadLetters(Scene scene) throws Exception {
    Scene.await("a dead letter", () -> hasDeadLetter(scene));
    var reader = pullConsumer(scene, scene.group + "-dead");
    return reader.pull(Scene.queue("%DLQ%" + scene.group, 0), "*", 0, 32).getMsgFoundList();
  }
}
