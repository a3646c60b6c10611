package classic;

import static java.nio.charset.StandardCharsets.UTF_8;

import frame.Scenario;
import frame.Scene;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.rocketmq.client.MQAdmin;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.Message;

/** Lookups and offsets, which the producer and the consumers each offer. */
@SuppressWarnings("deprecation")
final class Looking {
  private static final int NO_MESSAGE = 208;

  @Scenario
  static void lookup(Scene scene) throws Exception {
    scene.send(scene.message("before"), 1);
    long between = scene.mark("the first send");
    var sent = scene.see("sent", scene.send(new Message(scene.topic, "paid", "order-1 user-7", "wanted".getBytes(UTF_8)), 1));
    awaitKey(scene, "user-7");
    var producer = scene.producer();
    scene.see("by offset id", producer.viewMessage(scene.topic, sent.getOffsetMsgId()));
    scene.seeChanges("by id", producer.viewMessage(scene.topic, sent.getMsgId()), "by offset id");
    var byKey = producer.queryMessage(scene.topic, "order-1", 32, 0, Long.MAX_VALUE);
    scene.seeChanges("by key", byKey.getMessageList().get(0), "by offset id");
    scene.see("index updated", byKey.getIndexLastUpdateTimestamp());
    scene.attempt("wrong key", () -> byKey(scene, "user-8"));
    scene.attempt("an id as a key", () -> byKey(scene, sent.getMsgId()));
    scene.attempt("wrong topic", () -> producer.queryMessage(scene.topic + "-typo", "order-1", 32, 0, Long.MAX_VALUE));
    scene.attempt("wrong time", () -> producer.queryMessage(scene.topic, "order-1", 32, 0, between - 60_000));
    String nowhere = sent.getOffsetMsgId().substring(0, 16) + "00000FFFFFFFFFFF";
    scene.attempt("wrong offset id", () -> producer.viewMessage(scene.topic, nowhere));

    var push = scene.pushConsumer();
    scene.collect(push);
    var clients = Map.<String, MQAdmin>of("producer", producer, "push", push, "pull", Reading.pullConsumer(scene, scene.group + "-pull"));
    for (var client : new TreeMap<>(clients).entrySet()) {
      MQAdmin admin = client.getValue();
      for (int number : List.of(1, 2)) {
        var queue = scene.queue(number);
        String key = client.getKey() + ", queue " + number;
        scene.attempt(key + ": ends", () -> List.of(admin.minOffset(queue), admin.maxOffset(queue)));
        scene.attempt(key + ": earliest", () -> admin.earliestMsgStoreTime(queue));
        scene.attempt(key + ": at times", () -> List.of(
            admin.searchOffset(queue, 0), admin.searchOffset(queue, between), admin.searchOffset(queue, Long.MAX_VALUE)));
      }
      scene.attempt(client.getKey() + ": view", () -> admin.viewMessage(scene.topic, sent.getMsgId()).getBody());
      scene.attempt(client.getKey() + ": query", () -> admin.queryMessage(scene.topic, "user-7", 1, 0, Long.MAX_VALUE).getMessageList().size());
    }
    scene.attempt("end of no such queue", () -> producer.maxOffset(scene.queue(Scene.QUEUES)));
  }

  @Scenario
  static void lookupOfManyWithOneKey(Scene scene) throws Exception {
    for (int number = 0; number < 120; number++) {
      scene.send(new Message(scene.topic, "", number < 119 ? "order-1" : "order-1 last", "%03d".formatted(number).getBytes(UTF_8)));
    }
    awaitKey(scene, "last");
    for (int count : List.of(3, 64)) {
      var found = scene.producer().queryMessage(scene.topic, "order-1", count, 0, Long.MAX_VALUE).getMessageList();
      scene.see("asking for " + count, found.stream().map(Scene::text).toList());
    }
  }

  /** RocketMQ indexes a moment after the send. */
  static void awaitKey(Scene scene, String key) throws Exception {
    Scene.await("the key", () -> !byKey(scene, key).isEmpty());
  }

  /** The bodies. */
  static List<String> byKey(Scene scene, String key) throws Exception {
    try {
      return Scene.bodies(scene.producer().queryMessage(scene.topic, key, 32, 0, Long.MAX_VALUE).getMessageList());
    } catch (MQClientException error) {
      if (error.getResponseCode() != NO_MESSAGE) {
        throw error;
      }
      return List.of();
    }
  }
}
