package classic;

import static java.nio.charset.StandardCharsets.UTF_8;

import frame.Scenario;
import frame.Scene;
import frame.Server;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** An operator moves a group's offsets. */
@SuppressWarnings("deprecation")
final class Resetting {
  @Scenario(slow = true)
  static void resetOfALiveGroup(Scene scene) throws Exception {
    resetUnder(scene, scene.pushConsumer());
  }

  @Scenario(slow = true)
  static void resetOfABroadcastGroup(Scene scene) throws Exception {
    resetUnder(scene, Reading.broadcaster(scene));
  }

  private static void resetUnder(Scene scene, DefaultMQPushConsumer consumer) throws Exception {
    scene.sendMany("m", 8);
    var got = scene.collect(consumer);
    scene.see("before", Scene.bodies(scene.drain(got)));
    consumer.getDefaultMQPushConsumerImpl().persistConsumerOffset();
    if (scene.attempt("reset", () -> scene.admin().resetOffsetByTimestamp(scene.topic, scene.group, 1, true)) != null) {
      // The first sentinels may be taken by pulls from before the reset.
      var replayed = scene.drain(got);
      replayed.addAll(scene.drain(got));
      scene.see("after", Scene.bodies(replayed));
    }
  }

  @Scenario
  static void resetOfALitePullGroup(Scene scene) throws Exception {
    String topic = scene.topic("single", 1, "");
    scene.send(new Message(topic, "old".getBytes(UTF_8)));
    var consumer = scene.litePullConsumer(scene.group);
    consumer.subscribe(topic, "*");
    consumer.start();
    Reading.poll(consumer, 1);
    consumer.commitSync();
    scene.attempt("reset", () -> scene.admin().resetOffsetByTimestamp(topic, scene.group, 1, true));
    var got = new ArrayList<MessageExt>();
    for (String body : List.of("new", "newer")) {
      scene.send(new Message(topic, body.getBytes(UTF_8)));
      Scene.await(body, () -> got.addAll(consumer.poll(100)) && Scene.bodies(got).contains(body));
    }
    scene.see("after", Set.copyOf(Scene.bodies(got)));
  }

  @Scenario
  static void resetOfAStoppedGroup(Scene scene) throws Exception {
    scene.sendMany("early", 4);
    long between = scene.mark("the early ones");
    scene.sendMany("late", 4);
    consumeAndStop(scene, scene.group);
    String reset = "resetOffsetByTime -g " + scene.group + " -t " + scene.topic + " -s ";
    scene.see("back", Mqadmin.outcome(reset + between));
    scene.see("replayed", consumeAndStop(scene, scene.group));
    scene.sendMany("skipped", 4);
    Reading.awaitEnd(scene, scene.queue(3), 5);
    scene.see("forward", Mqadmin.outcome(reset + "now"));
    scene.see("left", consumeAndStop(scene, scene.group));
  }

  /** Without force, a reset only goes back. */
  @Scenario
  static void resetWithoutForce(Scene scene) throws Exception {
    consumeAndStop(scene, scene.group);
    scene.sendMany("unread", 4);
    Reading.awaitEnd(scene, scene.queue(3), 2);
    scene.see("reset", Mqadmin.outcome("resetOffsetByTime -f false -s now -g " + scene.group + " -t " + scene.topic));
    scene.see("left", consumeAndStop(scene, scene.group));
  }

  @Scenario
  static void cloneGroupOffset(Scene scene) throws Exception {
    scene.sendMany("read", 8);
    consumeAndStop(scene, scene.group);
    scene.sendMany("unread", 4);
    String copy = scene.group + "-copy";
    Server.createGroup(copy, 16, false);
    scene.see("clone", Mqadmin.outcome("cloneGroupOffset -s " + scene.group + " -d " + copy + " -t " + scene.topic));
    scene.see("the copy reads", consumeAndStop(scene, copy));
  }

  /** Returns once the broker has the group's offsets, which the client commits without waiting. */
  static List<String> consumeAndStop(Scene scene, String group) throws Exception {
    var consumer = scene.pushConsumer(scene.topic, group);
    var bodies = Scene.bodies(scene.drain(scene.collect(consumer)));
    consumer.shutdown();
    Scene.await("its offsets", () -> scene.admin().examineConsumeStats(group, scene.topic).computeTotalDiff() == 0);
    return bodies;
  }
}
