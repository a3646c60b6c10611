import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

final class Consuming {
  static void retries(Scene scene) throws Exception {
    String id = scene.send(scene.message("poison")).getMsgId();
    var attempts = new CopyOnWriteArrayList<List<Object>>();
    var times = new CopyOnWriteArrayList<Long>();
    var consumer = scene.pushConsumer();
    consumer.setMaxReconsumeTimes(2);
    consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
      MessageExt message = messages.get(0);
      times.add(System.currentTimeMillis());
      attempts.add(List.of(message.getMsgId(), message.getTopic(), message.getReconsumeTimes()));
      // The ladder's first step, and then the shortest level.
      context.setDelayLevelWhenNextConsume(attempts.size() == 1 ? 0 : 1);
      return ConsumeConcurrentlyStatus.RECONSUME_LATER;
    });
    consumer.start();
    Scene.await("three attempts", () -> attempts.size() == 3);
    Scene.same(List.of(id), deadLetters(scene).stream().map(MessageExt::getMsgId).toList());
    Scene.same(Stream.of(0, 1, 2).map(it -> List.of(id, scene.topic, it)).toList(), attempts);
    Scene.check(times.get(1) - times.get(0) >= 10_000, "the first retry came early");
    Scene.check(times.get(2) - times.get(1) >= 1000, "the second retry came early");
  }

  /** A consumer joins midway, and the first attempt at every tenth message fails. */
  static void orderly(Scene scene) throws Exception {
    var sent = scene.sendMany("m", 40);
    Map<Integer, List<String>> queues = new ConcurrentHashMap<>();
    var done = new CopyOnWriteArrayList<MessageExt>();
    MessageListenerOrderly listener = (messages, context) -> {
      MessageExt message = messages.get(0);
      if (Clients.text(message).endsWith("5") && message.getReconsumeTimes() == 0) {
        context.setSuspendCurrentQueueTimeMillis(100);
        return ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
      }
      var queue = queues.computeIfAbsent(message.getQueueId(), it -> new CopyOnWriteArrayList<>());
      queue.add(Clients.text(message));
      done.add(message);
      return ConsumeOrderlyStatus.SUCCESS;
    };
    startOrderly(scene.pushConsumer(), listener);
    Scene.expect(sent, done);
    startOrderly(scene.pushConsumer(), listener);
    Scene.expect(Stream.concat(sent.stream(), scene.sendMany("n", 40).stream()).toList(), done);
    queues.values().forEach(bodies -> Scene.same(bodies.stream().sorted().toList(), bodies));
  }

  static void orderlyDeadLetter(Scene scene) throws Exception {
    scene.producer.send(scene.message("poison"), Clients::byKey, 0);
    scene.producer.send(scene.message("next"), Clients::byKey, 0);
    var calls = new CopyOnWriteArrayList<String>();
    var consumer = scene.pushConsumer();
    consumer.setMaxReconsumeTimes(1);
    startOrderly(consumer, (messages, context) -> {
      calls.add(Clients.text(messages.get(0)));
      return Clients.text(messages.get(0)).equals("next")
          ? ConsumeOrderlyStatus.SUCCESS
          : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
    });
    Scene.await("the next", () -> calls.contains("next"));
    Scene.same(List.of("poison"), Scene.bodies(deadLetters(scene)));
    Scene.same(List.of("poison", "poison", "next"), calls);
  }

  private static void startOrderly(DefaultMQPushConsumer consumer, MessageListenerOrderly listener)
      throws Exception {
    consumer.registerMessageListener(listener);
    consumer.start();
  }

  private static List<MessageExt> deadLetters(Scene scene) throws Exception {
    scene.awaitRoute("%DLQ%" + scene.group);
    var letters = Scene.collect(scene.pushConsumer("%DLQ%" + scene.group, scene.group + "-dead"));
    Scene.await("a dead letter", () -> !letters.isEmpty());
    return letters;
  }

  static void broadcast(Scene scene) throws Exception {
    var sent = scene.sendMany("m", 8);
    for (var got : List.of(Scene.collect(broadcaster(scene)), Scene.collect(broadcaster(scene)))) {
      Scene.expect(sent, got);
    }
  }

  /** The enum is in another package in each version. */
  private static DefaultMQPushConsumer broadcaster(Scene scene) throws Exception {
    var consumer = scene.pushConsumer();
    consumer.setMessageModel(Enum.valueOf(consumer.getMessageModel().getDeclaringClass(), "BROADCASTING"));
    return consumer;
  }

  @SuppressWarnings("deprecation")
  static void litePull(Scene scene) throws Exception {
    for (String round : List.of("a", "b")) {
      var sent = scene.sendMany(round, 8);
      var consumer = scene.litePullConsumer(scene.group);
      consumer.setAutoCommit(false);
      consumer.subscribe(scene.topic, "*");
      consumer.start();
      Scene.same(sent, poll(consumer, 8));
      consumer.commitSync();
      consumer.shutdown();
    }
    var seeker = scene.litePullConsumer(scene.group);
    seeker.start();
    var queues = seeker.fetchMessageQueues(scene.topic).stream().filter(it -> it.getQueueId() == 1).toList();
    seeker.assign(queues);
    seeker.seek(queues.get(0), 1);
    Scene.same(List.of("a-005", "b-001", "b-005"), poll(seeker, 3));
  }

  private static List<String> poll(DefaultLitePullConsumer consumer, int count) throws Exception {
    var got = new ArrayList<MessageExt>();
    Scene.await(count + " messages", () -> {
      got.addAll(consumer.poll(100));
      return got.size() >= count;
    });
    return Scene.bodies(got);
  }

  static void filters(Scene scene) throws Exception {
    for (String body : List.of("paid 5", "paid 500", "refunded 50", "shipped 700")) {
      Message message = scene.message(body);
      message.setTags(body.split(" ")[0]);
      message.putUserProperty("amount", body.split(" ")[1]);
      scene.send(message);
    }
    var byTag = scene.pushConsumer();
    byTag.subscribe(scene.topic, "paid || refunded");
    Scene.expect(List.of("paid 5", "paid 500", "refunded 50"), Scene.collect(byTag));
    var bySql = scene.pushConsumer(scene.topic, scene.group + "-sql");
    bySql.subscribe(scene.topic, MessageSelector.bySql("amount > 10 AND TAGS <> 'shipped'"));
    Scene.expect(List.of("paid 500", "refunded 50"), Scene.collect(bySql));
    var broken = scene.pushConsumer(scene.topic, scene.group + "-broken");
    broken.subscribe(scene.topic, MessageSelector.bySql("amount >"));
    Scene.check(Scene.failure(() -> Scene.collect(broken)) != null, "a bad filter was taken");
  }

  static void restart(Scene scene) throws Exception {
    for (String round : List.of("a", "b")) {
      var sent = scene.sendMany(round, 8);
      var consumer = scene.pushConsumer();
      Scene.expect(sent, Scene.collect(consumer));
      consumer.shutdown();
    }
  }

  /** Without a notice, a consumer looks at its group every 20 s. */
  @SuppressWarnings("deprecation")
  static void rebalance(Scene scene) throws Exception {
    var first = scene.pushConsumer();
    var owned = first.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().keySet();
    Scene.collect(first);
    for (int queues : List.of(Scene.QUEUES, Scene.QUEUES / 2, Scene.QUEUES)) {
      var second = scene.pushConsumer();
      if (queues < Scene.QUEUES) {
        Scene.collect(second);
      }
      Scene.awaitWithin(9000, queues + " queues",
          () -> owned.stream().filter(it -> it.getTopic().equals(scene.topic)).count() == queues);
      second.shutdown();
    }
  }
}
