package grpc;

import static grpc.Raw.codes;
import static grpc.Raw.message;
import static grpc.Raw.messages;
import static grpc.Raw.poll;
import static grpc.Raw.with;

import apache.rocketmq.v2.Message;
import apache.rocketmq.v2.ReceiveMessageResponse;
import apache.rocketmq.v2.Settings;
import frame.Scenario;
import frame.Scene;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.rocketmq.shaded.com.google.protobuf.ByteString;
import org.apache.rocketmq.shaded.com.google.protobuf.Descriptors.EnumValueDescriptor;
import org.apache.rocketmq.shaded.com.google.protobuf.Duration;
import org.apache.rocketmq.shaded.com.google.protobuf.MessageOrBuilder;
import org.apache.rocketmq.shaded.com.google.protobuf.Timestamp;
import org.apache.rocketmq.shaded.com.google.protobuf.util.Durations;
import org.apache.rocketmq.shaded.com.google.protobuf.util.Timestamps;

/** The fields of replies that Java hides, and that the clients of other languages show or act on. */
final class Replies {
  @Scenario(runs = "java5")
  static void emptyPoll(Scene scene) throws Exception {
    var frames = Raw.consumer(scene, scene.group).receive(poll(scene.topic, scene.group));
    scene.see("status", codes(frames));
    scene.see("frames", frames.stream().map(ReceiveMessageResponse::getContentCase).sorted().toList());
  }

  @Scenario(runs = "java5", slow = true)
  static void deliveredFields(Scene scene) throws Exception {
    String topic = new Clients(scene).topic("MIXED");
    var raw = Raw.consumer(scene, scene.group);
    long now = scene.mark("the sends began");
    long due = scene.alias((now / 1000 + 12) * 1000, "the due time");
    var kinds = new TreeMap<>(Map.of(
        "bare", "",
        "full", "tag: 'paid' keys: 'a' keys: 'b' trace_context: '00-01' message_type: NORMAL",
        "keys with spaces", "keys: 'a b' keys: 'c'",
        "ordered", "message_type: FIFO message_group: 'order-1'",
        "timer", "message_type: DELAY delivery_timestamp { seconds: %d }".formatted(due / 1000)));
    for (var kind : kinds.entrySet()) {
      var sent = with(message(topic, kind.getKey()), "system_properties { " + kind.getValue() + " }");
      sent.getSystemPropertiesBuilder().setBornTimestamp(Timestamps.fromMillis(now));
      var receipt = raw.send(sent).toBuilder();
      if (kind.getKey().equals("timer")) {
        // RocketMQ gives its place among all the broker's timers.
        receipt.getEntriesBuilder(0).clearOffset();
      }
      scene.see("sent " + kind.getKey(), fields(receipt));
    }
    for (Message got : take(raw, topic, scene.group, kinds.size())) {
      scene.see("got " + got.getBody().toStringUtf8(), fields(got));
    }
  }

  /** Only the Rust client sends several messages at once. */
  @Scenario(runs = "java5")
  static void batch(Scene scene) throws Exception {
    String topic = new Clients(scene).topic("NORMAL");
    var raw = Raw.consumer(scene, scene.group);
    var sent = raw.send(message(topic, "a"), message(topic, "b"));
    scene.see("status", sent.getStatus().getCodeValue());
    scene.see("entries", sent.getEntriesCount());
    scene.see("arrived", take(raw, topic, scene.group, 2).stream().map(it -> it.getBody().toStringUtf8()).toList());
  }

  @Scenario(runs = "java5")
  static void settings(Scene scene) throws Exception {
    Settings producer = Raw.connect(scene).agree("client_type: PRODUCER publishing {}");
    scene.see("largest body", producer.getPublishing().getMaxBodySize());
    scene.see("retries of a send", fields(producer.getBackoffPolicy()));
    scene.see("metrics", producer.getMetric().getOn());

    String push = "client_type: PUSH_CONSUMER subscription { group { name: '%s' } }";
    Settings consumer = Raw.connect(scene).agree(push.formatted(Clients.group(scene.group)));
    scene.see("batch size", consumer.getSubscription().getReceiveBatchSize());
    scene.see("attempts", consumer.getBackoffPolicy().getMaxAttempts());
    scene.see("retry delays", fields(consumer.getBackoffPolicy().getCustomizedBackoff().getNextList()));
    Settings few = Raw.connect(scene).agree(push.formatted(Clients.group(scene.group + "-few", 2, false)));
    scene.see("attempts of a group with 2 retries", few.getBackoffPolicy().getMaxAttempts());
  }

  /** Sorted by body. */
  static List<Message> take(Raw raw, String topic, String group, int count) throws Exception {
    var got = new ArrayList<Message>();
    Scene.await(count + " messages", () -> {
      got.addAll(messages(raw.receive(poll(topic, group))));
      return got.size() >= count;
    });
    got.sort((left, right) -> left.getBody().toStringUtf8().compareTo(right.getBody().toStringUtf8()));
    return got;
  }

  /** Those that are set, as maps and plain values. */
  private static Object fields(Object value) {
    if (value instanceof Timestamp time) {
      return Timestamps.toMillis(time);
    } else if (value instanceof Duration duration) {
      return Durations.toString(duration);
    } else if (value instanceof EnumValueDescriptor constant) {
      return constant.getName();
    } else if (value instanceof ByteString bytes) {
      return bytes.toByteArray();
    } else if (value instanceof Collection<?> items) {
      return items.stream().map(Replies::fields).toList();
    } else if (value instanceof MessageOrBuilder message) {
      var all = new TreeMap<String, Object>();
      message.getAllFields().forEach((field, inner) -> {
        // Their form is each server's own, and a client only checks them or passes them back.
        boolean isOpaque = field.getName().endsWith("_handle") || field.getName().equals("body_digest");
        all.put(field.getName(), isOpaque ? "set" : fields(inner));
      });
      // A map's entries come in any order.
      if (message instanceof Message whole) {
        all.put("user_properties", whole.getUserPropertiesMap());
      }
      return all;
    }
    return value;
  }
}
