package classic.v5;

import static java.nio.charset.StandardCharsets.UTF_8;

import classic.Callback;
import classic.Reading;
import frame.Scenario;
import frame.Scene;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.common.message.Message;

/** The methods that the client 5 has added or changed. */
@SuppressWarnings("deprecation")
final class OnlyInJava5 {
  @Scenario(runs = "java5")
  static void newerWaysToSend(Scene scene) throws Exception {
    var producer = scene.newProducer();
    producer.setAutoBatch(true);
    producer.batchMaxDelayMs(1);
    producer.batchMaxBytes(1024);
    producer.totalBatchMaxBytes(1 << 20);
    producer.start();
    scene.see("direct", producer.sendDirect(scene.message("direct"), scene.queue(0), null));
    var message = new Message(scene.topic, "paid", "order-1", "gathered".getBytes(UTF_8));
    scene.seeChanges("gathered", producer.sendByAccumulator(message, scene.queue(0), null), "direct");
    var got = scene.drain(scene.collect(scene.pushConsumer()));
    scene.see("got direct", got.get(0));
    scene.seeChanges("got gathered", got.get(1), "got direct");
    scene.succeeds("create", () -> producer.createTopic("TBW102", scene.topic + "-a", 2, Map.of()));
    scene.succeeds("create with a flag", () -> producer.createTopic("TBW102", scene.topic + "-b", 2, 0, Map.of()));
  }

  @Scenario(runs = "java5")
  static void recall(Scene scene) throws Exception {
    var got = scene.collect(scene.pushConsumer());
    scene.drain(got);
    var handles = new ArrayList<String>();
    for (String body : List.of("recalled", "kept")) {
      Message message = scene.message(body);
      message.setDelayTimeSec(body.equals("kept") ? 10 : 8);
      var sent = scene.send(message);
      scene.see("id of " + body, sent.getMsgId());
      handles.add(sent.getRecallHandle());
    }
    scene.attempt("recall", () -> scene.producer().recallMessage(scene.topic, handles.get(0)));
    Scene.find(got, "kept");
    scene.see("got", Scene.bodies(scene.drain(got)));
    scene.attempt("too late", () -> scene.producer().recallMessage(scene.topic, handles.get(1)));
    scene.attempt("in another topic", () -> scene.producer().recallMessage(scene.topic("other", 1, ""), handles.get(0)));
  }

  @Scenario(runs = "java5")
  static void newerWaysToPull(Scene scene) throws Exception {
    for (String tag : List.of("paid", "shipped", "paid")) {
      scene.send(new Message(scene.topic, tag, tag.getBytes(UTF_8)));
    }
    var queue = scene.queue(0);
    Reading.awaitEnd(scene, queue, 3);
    var paid = MessageSelector.byTag("paid");
    var consumer = Reading.pullConsumer(scene, scene.group);
    consumer.addRegisterSubscriptions(scene.topic, paid);
    scene.see("blocking", Reading.summary(consumer.pullBlockIfNotFoundWithMessageSelector(queue, paid, 0, 32)));
    scene.see("callback", Reading.summary(Callback.await(PullResult.class,
        done -> consumer.pullBlockIfNotFoundWithMessageSelector(queue, paid, 1, 32, done))));
    scene.see("few bytes", Reading.summary(Callback.await(PullResult.class,
        done -> consumer.pull(queue, "*", 0, 32, 1, done, Scene.PATIENCE_MS))));
    consumer.clearRegisterSubscriptions();

    var lite = scene.litePullConsumer(scene.group + "-lite");
    lite.setAutoCommit(false);
    lite.subscribe(scene.topic);
    lite.buildSubscriptionsForHeartbeat(Map.of(scene.topic, MessageSelector.byTag("*")));
    lite.start();
    scene.see("lite", Scene.bodies(Reading.poll(lite, 3)));
    lite.commit();
    lite.commit(Map.of(queue, 2L), true);
    Scene.await("the commit", () -> lite.committed(queue) == 2);
  }

  /** The broker hands out the queues, which lets it choose pop consumption. */
  @Scenario(runs = "java5")
  static void rebalanceByTheBroker(Scene scene) throws Exception {
    scene.sendMany("m", 4);
    var consumer = scene.pushConsumer();
    consumer.setClientRebalance(false);
    scene.see("got", Scene.bodies(scene.drain(scene.collect(consumer))));
  }
}
