package classic;

import static java.nio.charset.StandardCharsets.UTF_8;

import frame.Scenario;
import frame.Scene;
import frame.Server;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.MessageQueueSelector;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Plain sends, in each of their forms. */
@SuppressWarnings("deprecation")
final class Sending {
  private static final long WAIT_MS = Scene.PATIENCE_MS;

  private interface Way<T> {
    T send(Message message) throws Exception;
  }

  @Scenario
  static void fullMessage(Scene scene) throws Exception {
    var full = new Message(scene.topic, "paid", "order-1 用户-7", 42, "订单".getBytes(UTF_8), true);
    full.putUserProperty("region", "süd");
    full.setBuyerId("buyer-9");
    full.putUserProperty("__SHARDINGKEY", "order-1");
    var hasty = scene.message("hasty");
    hasty.setWaitStoreMsgOK(false);
    scene.producer();
    scene.mark("the send began");
    scene.see("sent", scene.send(full, 2));
    scene.seeChanges("sent hasty", scene.send(hasty, 2), "sent");
    scene.mark("the send ended");
    var got = scene.drain(scene.collect(scene.pushConsumer()));
    scene.see("got", got.get(0));
    scene.seeChanges("got hasty", got.get(1), "got");
  }

  /** The topic has one queue, so that the client has no choice. */
  @Scenario
  static void everyWayToSend(Scene scene) throws Exception {
    String topic = scene.topic("single", 1, "");
    var producer = scene.producer();
    var queue = Scene.queue(topic, 0);
    MessageQueueSelector first = (queues, message, key) -> queues.get(0);
    Map<String, Way<SendResult>> ways = new LinkedHashMap<>();
    ways.put("timeout", it -> producer.send(it, WAIT_MS));
    ways.put("queue", it -> producer.send(it, queue));
    ways.put("queue, timeout", it -> producer.send(it, queue, WAIT_MS));
    ways.put("selector", it -> producer.send(it, first, 7));
    ways.put("selector, timeout", it -> producer.send(it, first, 7, WAIT_MS));
    ways.put("callback", it -> later(done -> producer.send(it, done)));
    ways.put("callback, timeout", it -> later(done -> producer.send(it, done, WAIT_MS)));
    ways.put("callback, queue", it -> later(done -> producer.send(it, queue, done)));
    ways.put("callback, queue, timeout", it -> later(done -> producer.send(it, queue, done, WAIT_MS)));
    ways.put("callback, selector", it -> later(done -> producer.send(it, first, 7, done)));
    ways.put("callback, selector, timeout", it -> later(done -> producer.send(it, first, 7, done, WAIT_MS)));
    ways.put("batch", it -> producer.send(pair(it)));
    ways.put("batch, timeout", it -> producer.send(pair(it), WAIT_MS));
    ways.put("batch, queue", it -> producer.send(pair(it), queue));
    ways.put("batch, queue, timeout", it -> producer.send(pair(it), queue, WAIT_MS));
    ways.put("batch, callback", it -> later(done -> producer.send(pair(it), done)));
    ways.put("batch, callback, timeout", it -> later(done -> producer.send(pair(it), done, WAIT_MS)));
    ways.put("batch, callback, queue", it -> later(done -> producer.send(pair(it), queue, done)));
    ways.put("batch, callback, queue, timeout", it -> later(done -> producer.send(pair(it), queue, done, WAIT_MS)));
    scene.see("plain", producer.send(new Message(topic, "plain".getBytes(UTF_8))));
    for (var way : ways.entrySet()) {
      scene.seeChanges(way.getKey(), way.getValue().send(new Message(topic, way.getKey().getBytes(UTF_8))), "plain");
    }
    var got = scene.collect(scene.pushConsumer(topic, scene.group));
    producer.sendOneway(new Message(topic, "one-way".getBytes(UTF_8)));
    producer.sendOneway(new Message(topic, "one-way, queue".getBytes(UTF_8)), queue);
    producer.sendOneway(new Message(topic, "one-way, selector".getBytes(UTF_8)), first, 7);
    Scene.await("the one-way sends", () -> got.stream().filter(it -> Scene.text(it).startsWith("one-way")).count() == 3);
    var all = scene.drain(got, topic, 1);
    scene.see("bodies", Scene.bodies(all));
    scene.see("got plain", all.get(0));
    scene.seeChanges("got of a batch", Scene.find(all, "batch too"), "got plain");
  }

  @Scenario
  static void refusedSends(Scene scene) throws Exception {
    var producer = scene.producer();
    producer.addRetryResponseCode(13);
    scene.attempt("queues", () -> producer.fetchPublishMessageQueues(scene.topic));
    scene.attempt("queues of no topic", () -> producer.fetchPublishMessageQueues(scene.topic + "-typo"));
    scene.attempt("no such queue", () -> scene.send(scene.message("m"), Scene.QUEUES).getSendStatus());
    scene.attempt("empty body", () -> scene.send(scene.message("")).getSendStatus());
    scene.attempt("no transaction listener", () -> producer.sendMessageInTransaction(scene.message("m"), null));
    for (String topic : List.of("SCHEDULE_TOPIC_XXXX", "RMQ_SYS_TRANS_HALF_TOPIC", "TBW102")) {
      scene.succeeds(topic, () -> producer.send(new Message(topic, "m".getBytes(UTF_8))));
    }
  }

  /** The run sets the codec. */
  @Scenario
  static void compressed(Scene scene) throws Exception {
    scene.send(scene.message("订单 ".repeat(2000)));
    scene.see("got", scene.drain(scene.collect(scene.pushConsumer())));
  }

  @Scenario
  static void sentTwiceOnPurpose(Scene scene) throws Exception {
    // A busy machine may hold up any one pair.
    int most = 0;
    var got = scene.collect(scene.pushConsumer());
    for (int round = 0; round < 10 && most < 3; round++) {
      Message message = scene.message("m" + round);
      for (int time = 0; time < 3; time++) {
        scene.producer().send(message);
      }
      most = Math.max(most, scene.drain(got).size());
    }
    scene.see("copies", most);
    Message twice = scene.message("in one batch");
    scene.producer().send(List.of(twice, twice));
    scene.see("of a batch", scene.drain(got).size());
    Message unanswered = scene.message("one-way");
    scene.producer().sendOneway(unanswered);
    scene.producer().sendOneway(unanswered);
    Scene.await("both one-way sends", () -> got.size() == 2);
  }

  /** As a retry would come. */
  @Scenario
  static void sentAgainLater(Scene scene) throws Exception {
    Message late = scene.message("late");
    scene.send(late);
    Thread.sleep(1000);
    scene.send(late);
    Message moved = scene.message("on another connection");
    scene.send(moved);
    var other = scene.newProducer();
    other.start();
    other.send(moved);
    scene.see("got", Scene.bodies(scene.drain(scene.collect(scene.pushConsumer()))));
  }

  @Scenario
  static void sentOn(Scene scene) throws Exception {
    scene.send(new Message(scene.topic, "paid", "order-1", "m".getBytes(UTF_8)));
    var got = scene.collect(scene.pushConsumer());
    var first = scene.see("first", scene.drain(got).get(0));
    scene.send(first);
    scene.seeChanges("second", scene.drain(got).get(0), "first");
  }

  @Scenario
  static void autoCreation(Scene scene) throws Exception {
    String topic = scene.topic + "-new";
    scene.succeeds("send", () -> scene.producer().send(new Message(topic, "first".getBytes(UTF_8))));
    Server.awaitRoute(topic);
    var consumer = scene.pushConsumer(topic, scene.group);
    Scene.find(scene.collect(consumer), "first");
    scene.see("queues", consumer.fetchSubscribeMessageQueues(topic));
  }

  @Scenario(slow = true)
  static void consumerStartsBeforeItsTopic(Scene scene) throws Exception {
    String topic = scene.topic + "-new";
    var got = scene.collect(scene.pushConsumer(topic, scene.group));
    scene.see("it has made the topic", Server.hasRoute(topic));
    scene.producer().send(new Message(topic, "first".getBytes(UTF_8)));
    scene.see("got", Scene.find(got, "first").getReconsumeTimes());
  }

  @Scenario(slow = true)
  static void trace(Scene scene) throws Exception {
    var traced = new DefaultMQProducer(scene.topic + "-traced", Server.SIGNER, true, null);
    scene.configure(traced, traced::shutdown).start();
    String id = scene.see("id", traced.send(scene.message("traced")).getMsgId());
    var traces = scene.collect(scene.pushConsumer("RMQ_SYS_TRACE_TOPIC", scene.group));
    Predicate<MessageExt> isOwn = trace -> Scene.text(trace).contains(id);
    Scene.await("its trace", () -> traces.stream().anyMatch(isOwn));
    var trace = traces.stream().filter(isOwn).findFirst().orElseThrow();
    scene.see("keys", trace.getKeys());
    scene.see("region", Scene.text(trace).split("\u0001")[2]);
  }

  private static SendResult later(Callback.Call call) throws Exception {
    return Callback.await(SendResult.class, call);
  }

  private static List<Message> pair(Message first) {
    return List.of(first, new Message(first.getTopic(), "second", (Scene.text(first) + " too").getBytes(UTF_8)));
  }
}
