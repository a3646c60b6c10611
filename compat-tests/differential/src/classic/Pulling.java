package classic;

import static java.nio.charset.StandardCharsets.UTF_8;

import frame.Scenario;
import frame.Scene;
import frame.Server;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** The pull consumer and the lite pull consumer. */
@SuppressWarnings("deprecation")
final class Pulling {
  private static final long WAIT_MS = Scene.PATIENCE_MS;

  @Scenario
  static void everyWayToPull(Scene scene) throws Exception {
    var queue = fill(scene, 6);
    var consumer = Reading.pullConsumer(scene, scene.group);
    Reading.awaitSql(consumer, queue);
    var odd = MessageSelector.byTag("odd");
    var large = MessageSelector.bySql("number > 3");
    scene.see("whole", consumer.pull(queue, "*", 1, 1).getMsgFoundList());
    Map<String, Callable<PullResult>> ways = new LinkedHashMap<>();
    ways.put("tags", () -> consumer.pull(queue, "even", 0, 32));
    ways.put("tags, timeout", () -> consumer.pull(queue, "even || odd", 2, 2, WAIT_MS));
    ways.put("no match", () -> consumer.pull(queue, "other", 0, 32));
    ways.put("no filter", () -> consumer.pull(queue, (String) null, 4, 32));
    ways.put("selector", () -> consumer.pull(queue, odd, 0, 2));
    ways.put("selector, timeout", () -> consumer.pull(queue, large, 0, 32, WAIT_MS));
    ways.put("bad selector", () -> consumer.pull(queue, MessageSelector.bySql("number >"), 0, 32));
    ways.put("blocking", () -> consumer.pullBlockIfNotFound(queue, "*", 5, 32));
    ways.put("no such queue", () -> consumer.pull(scene.queue(Scene.QUEUES), "*", 0, 32));
    ways.put("no such topic", () -> consumer.pull(Scene.queue(scene.topic + "-typo", 0), "*", 0, 32));
    ways.forEach((way, pull) -> scene.attempt(way, () -> Reading.summary(pull.call())));

    Map<String, Callback.Call> later = new LinkedHashMap<>();
    later.put("tags", done -> consumer.pull(queue, "odd", 0, 32, done));
    later.put("tags, timeout", done -> consumer.pull(queue, "odd", 2, 32, done, WAIT_MS));
    later.put("selector", done -> consumer.pull(queue, large, 0, 1, done));
    later.put("selector, timeout", done -> consumer.pull(queue, odd, 4, 32, done, WAIT_MS));
    later.put("blocking", done -> {
      consumer.pullBlockIfNotFound(queue, "*", 6, 32, done);
      scene.send(scene.message("awaited"));
    });
    later.forEach((way, pull) ->
        scene.attempt("callback, " + way, () -> Reading.summary(Callback.await(PullResult.class, pull))));
  }

  /** Seeded offsets and counts, around both ends of a queue of 100 and of an empty one. */
  @Scenario
  static void generatedOffsets(Scene scene) throws Exception {
    var queue = fill(scene, 100);
    var consumer = Reading.pullConsumer(scene, scene.group);
    var random = new Random(8);
    var offsets = new TreeSet<>(List.of(0L, 99L, 100L, 101L, 105L, (long) Integer.MAX_VALUE, Long.MAX_VALUE));
    random.longs(12, 0, 120).forEach(offsets::add);
    for (long offset : offsets) {
      int count = 1 + random.nextInt(5);
      scene.attempt(count + " at " + offset, () -> Reading.summary(consumer.pull(queue, "*", offset, count)));
    }
    for (long offset : List.of(0L, 1L, 5L)) {
      scene.attempt("empty at " + offset, () -> Reading.summary(consumer.pull(scene.queue(1), "*", offset, 1)));
    }
    scene.attempt("asking for 64", () -> consumer.pull(queue, "*", 0, 64).getMsgFoundList().size());
  }

  @Scenario
  static void offsetsOfAPullConsumer(Scene scene) throws Exception {
    var queue = fill(scene, 6);
    var consumer = new DefaultMQPullConsumer(scene.group, Server.SIGNER);
    var divided = new CompletableFuture<Set<MessageQueue>>();
    consumer.registerMessageQueueListener(scene.topic, (topic, all, own) -> divided.complete(own));
    scene.configure(consumer, consumer::shutdown).start();
    scene.attempt("queues", () -> consumer.fetchSubscribeMessageQueues(scene.topic));
    scene.attempt("at first", () -> consumer.fetchConsumeOffset(queue, true));
    scene.attempt("of an empty queue", () -> consumer.fetchConsumeOffset(scene.queue(1), true));
    consumer.pull(queue, "*", 0, 1);
    Scene.await("its share", () -> {
      Reading.sendHeartbeat(consumer);
      return divided.isDone();
    });
    scene.see("divided", divided.get());
    scene.attempt("in balance", () -> consumer.fetchMessageQueuesInBalance(scene.topic));
    for (long offset : List.of(4L, 2L, 6L, 9L)) {
      consumer.updateConsumeOffset(queue, offset);
      consumer.persist(queue);
      // The line above does not wait.
      scene.succeeds("commit " + offset, () -> consumer.getOffsetStore().updateConsumeOffsetToBroker(queue, offset, false));
      scene.attempt("after " + offset, () -> consumer.fetchConsumeOffset(queue, true));
    }
  }

  @Scenario
  static void litePullSubscribed(Scene scene) throws Exception {
    for (String round : List.of("a", "b", "c")) {
      scene.sendMany(round, 8);
      var consumer = scene.litePullConsumer(scene.group);
      consumer.setAutoCommit(false);
      switch (round) {
        case "a" -> consumer.subscribe(scene.topic, "*");
        case "b" -> consumer.subscribe(scene.topic, MessageSelector.bySql("TAGS IS NULL"));
        default -> consumer.subscribe(scene.topic, "*", (topic, all, own) -> {});
      }
      consumer.start();
      scene.see(round, Scene.bodies(Reading.poll(consumer, 8)));
      scene.see(round + ": assignment", consumer.assignment());
      consumer.commitSync();
      consumer.shutdown();
      Scene.await("its offsets", () -> scene.admin().examineConsumeStats(scene.group).computeTotalDiff() == 0);
    }
  }

  @Scenario
  static void litePullAssigned(Scene scene) throws Exception {
    var queue = fill(scene, 6);
    long between = scene.mark("the first six");
    scene.send(new Message(scene.topic, "even", "6".getBytes(UTF_8)));
    Reading.awaitEnd(scene, queue, 7);
    var consumer = scene.litePullConsumer(scene.group);
    consumer.setAutoCommit(false);
    consumer.setPollTimeoutMillis(WAIT_MS);
    consumer.setSubExpressionForAssign(scene.topic, "even");
    consumer.start();
    consumer.updateNameServerAddress(Server.ADDRESS);
    consumer.registerTopicMessageQueueChangeListener(scene.topic, (topic, queues) -> {});
    scene.attempt("queues", () -> Set.copyOf(consumer.fetchMessageQueues(scene.topic)));
    scene.attempt("committed at first", () -> consumer.committed(queue));
    scene.attempt("offset for a time", () -> consumer.offsetForTimestamp(queue, between));
    consumer.assign(List.of(queue));
    var all = consumer.poll();
    scene.see("all", Scene.bodies(all));
    scene.see("whole", all.get(0));
    consumer.commit(Set.of(queue), true);
    Scene.await("the commit", () -> consumer.committed(queue) == 7);
    consumer.commitSync(Map.of(queue, 3L), true);
    Scene.await("the commit that goes back", () -> consumer.committed(queue) == 3);
    scene.succeeds("seek past the end", () -> consumer.seek(queue, 8));
    consumer.unsubscribe(scene.topic);
  }

  /** Each consumer seeks before its first pull, since a seek interrupts the one under way. */
  @Scenario
  static void litePullSeeks(Scene scene) throws Exception {
    var queue = fill(scene, 4);
    for (String way : List.of("offset", "begin", "end")) {
      var consumer = scene.litePullConsumer(scene.group + way);
      consumer.assign(List.of(queue));
      consumer.pause(List.of(queue));
      consumer.start();
      switch (way) {
        case "offset" -> consumer.seek(queue, 2);
        case "begin" -> consumer.seekToBegin(queue);
        default -> consumer.seekToEnd(queue);
      }
      consumer.resume(List.of(queue));
      scene.send(scene.message(way));
      var got = new ArrayList<MessageExt>();
      Scene.await(way, () -> got.addAll(consumer.poll(100)) && Scene.bodies(got).contains(way));
      scene.see(way, Scene.bodies(got));
    }
  }

  /** Into the first queue. Each has its number as body and property, and the tag even or odd. */
  private static MessageQueue fill(Scene scene, int count) throws Exception {
    for (int number = 0; number < count; number++) {
      var message = new Message(scene.topic, number % 2 == 0 ? "even" : "odd", ("" + number).getBytes(UTF_8));
      message.putUserProperty("number", "" + number);
      scene.send(message);
    }
    Reading.awaitEnd(scene, scene.queue(0), count);
    return scene.queue(0);
  }
}
