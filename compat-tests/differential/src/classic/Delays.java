package classic;

import frame.Scenario;
import frame.Scene;
import java.util.LinkedHashMap;
import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;

/** Delay levels and timers. */
@SuppressWarnings("deprecation")
public final class Delays {
  private Delays() {}

  @Scenario(slow = true)
  static void delayLevel(Scene scene) throws Exception {
    deliver(scene, "DELAY", "2", System.currentTimeMillis() + 5000);
  }

  @Scenario
  static void timerInSeconds(Scene scene) throws Exception {
    deliver(scene, "TIMER_DELAY_SEC", "3", System.currentTimeMillis() + 3000);
  }

  @Scenario
  static void timerInMilliseconds(Scene scene) throws Exception {
    deliver(scene, "TIMER_DELAY_MS", "3000", System.currentTimeMillis() + 3000);
  }

  @Scenario(slow = true)
  static void timerAtATime(Scene scene) throws Exception {
    long due = scene.alias(System.currentTimeMillis() + 15_000, "the due time");
    deliver(scene, "TIMER_DELIVER_MS", "" + due, due);
    for (String key : List.of("got.getStoreTimestamp", "got.getProperties[TIMER_DEQUEUE_MS]", "got.getProperties[CONSUME_START_TIME]")) {
      scene.relate(key, "about the due time");
    }
  }

  /** It is sent on as it came, with a sentinel behind it. */
  private static void deliver(Scene scene, String property, String value, long earliestMs) throws Exception {
    var got = scene.collect(scene.pushConsumer());
    seeWithheld(scene, "sent", scene.send(with(scene.message("m"), property, value), 2));
    var first = scene.see("got", Scene.find(got, "m"));
    // These two are to a clock that RocketMQ reads seldom, or to its last second.
    for (String time : List.of("TIMER_ENQUEUE_MS", "TIMER_OUT_MS")) {
      scene.relate("got.getProperties[" + time + "]", first.getProperty(time) == null ? "none" : "a time");
    }
    scene.see("waited", first.getStoreTimestamp() >= earliestMs - 1000);
    got.clear();
    scene.send(first, 2);
    scene.see("sent on, it comes at once", !scene.drain(got).isEmpty());
  }

  @Scenario
  static void timerIsEarly(Scene scene) throws Exception {
    var got = scene.collect(scene.pushConsumer());
    scene.drain(got);
    long due = System.currentTimeMillis() / 1000 * 1000 + 5990;
    scene.send(with(scene.message("m"), "TIMER_DELIVER_MS", "" + due));
    scene.see("early", Scene.find(got, "m").getStoreTimestamp() < due);
  }

  @Scenario
  static void timerIsSetAnew(Scene scene) throws Exception {
    var got = scene.collect(scene.pushConsumer());
    scene.send(with(scene.message("m"), "TIMER_DELAY_SEC", "2"));
    var first = Scene.find(got, "m");
    got.clear();
    scene.send(with(first, "TIMER_DELAY_SEC", "3600"));
    scene.see("it comes at once", !scene.drain(got).isEmpty());
  }

  @Scenario
  static void oddDelays(Scene scene) throws Exception {
    var cases = List.of("DELAY 0", "DELAY -1", "DELAY 19", "DELAY x", "TIMER_DELAY_SEC 0", "TIMER_DELAY_SEC -5",
        "TIMER_DELAY_SEC x", "TIMER_DELAY_SEC 259000", "TIMER_DELAY_SEC 2592000", "TIMER_DELAY_SEC 99999999",
        "TIMER_DELAY_MS 0", "TIMER_DELIVER_MS 1", "TIMER_DELIVER_MS x");
    for (String delay : cases) {
      scene.succeeds(delay, () -> scene.send(with(scene.message(delay), delay.split(" ")[0], delay.split(" ")[1])));
    }
    scene.see("at once", Scene.bodies(scene.drain(scene.collect(scene.pushConsumer()))));
  }

  @Scenario
  static void offsetIdsOfDelayedMessages(Scene scene) throws Exception {
    var ids = new LinkedHashMap<String, String>();
    for (String delay : List.of("DELAY 18", "DELAY 17", "DELAY 1", "TIMER_DELAY_SEC 3600")) {
      var message = with(scene.message(delay), delay.split(" ")[0], delay.split(" ")[1]);
      ids.put(delay, scene.see("id of " + delay, scene.send(message).getOffsetMsgId()));
    }
    Scene.find(scene.collect(scene.pushConsumer()), "DELAY 1");
    ids.forEach((delay, id) -> scene.attempt(delay, () -> {
      var found = scene.producer().viewMessage(scene.topic, id);
      return List.of(Scene.text(found), found.getTopic(), String.valueOf(found.getProperty("REAL_TOPIC")));
    }));
  }

  /** Until it is published, RocketMQ keeps such a message in a queue that all topics share. */
  public static <T extends SendResult> T seeWithheld(Scene scene, String key, T sent) {
    scene.see(key, sent);
    scene.relate(key + ".getQueueOffset", "a number of the broker's own");
    scene.relateIfText(key + ".getRecallHandle", "a handle");
    return sent;
  }

  private static Message with(Message message, String property, String value) {
    MessageAccessor.putProperty(message, property, value);
    return message;
  }
}
