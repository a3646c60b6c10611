package grpc;

import static grpc.Raw.codes;
import static grpc.Raw.message;
import static grpc.Raw.poll;
import static grpc.Raw.with;

import apache.rocketmq.v2.ChangeInvisibleDurationRequest;
import apache.rocketmq.v2.EndTransactionRequest;
import apache.rocketmq.v2.ForwardMessageToDeadLetterQueueRequest;
import apache.rocketmq.v2.HeartbeatRequest;
import apache.rocketmq.v2.Message;
import apache.rocketmq.v2.NotifyClientTerminationRequest;
import frame.Scenario;
import frame.Scene;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.java.rpc.RpcClient;

/** The status of requests that are wrong, or at the edge of a limit. */
final class Refusals {
  private record Case(String name, String fields) {}

  private static final List<Case> SENDS = List.of(
      new Case("blank id", system("message_id: ' '")),
      new Case("id of 1000 bytes", system("message_id: '%s'".formatted("i".repeat(1000)))),
      new Case("id with a tab", system("message_id: 'a\\tb'")),
      new Case("empty tag", system("tag: ''")),
      new Case("blank tag", system("tag: ' '")),
      new Case("tag with a bar", system("tag: 'refund|eu'")),
      new Case("tag with a newline", system("tag: 'a\\nb'")),
      new Case("tag of a no-break space", system("tag: '\\302\\240'")),
      new Case("empty key", system("keys: ''")),
      new Case("blank key", system("keys: ' '")),
      new Case("key with a tab", system("keys: 'a\\tb'")),
      new Case("key of a no-break space", system("keys: '\\302\\240'")),
      new Case("16000 keys of one byte", system("keys: 'k' ".repeat(16_000))),
      new Case("blank message group", system("message_group: ' '")),
      new Case("message group with a tab", system("message_group: 'a\\tb'")),
      new Case("message group of a no-break space", system("message_group: '\\302\\240'")),
      new Case("message group of 63 bytes", system("message_group: '%s'".formatted("g".repeat(63)))),
      new Case("message group of 64 bytes", system("message_group: '%s'".formatted("g".repeat(64)))),
      new Case("property without a name", property("", "v")),
      new Case("property with a blank name", property(" ", "v")),
      new Case("property without a value", property("a", "")),
      new Case("property with a newline", property("a", "1\\n2")),
      new Case("property with a separator", property("a", "1\\0022")),
      new Case("property KEYS", property("KEYS", "k")),
      new Case("property __SHARDINGKEY", property("__SHARDINGKEY", "k")),
      new Case("property TRACE_CONTEXT", property("TRACE_CONTEXT", "k")),
      new Case("properties of 16 KiB", property("a", "v".repeat((16 << 10) - 1))),
      new Case("properties of a byte more", property("a", "v".repeat(16 << 10))),
      new Case("properties of 100 KiB", property("a", "v".repeat(100 << 10))),
      new Case("128 properties", properties(128)),
      new Case("129 properties", properties(129)),
      new Case("born host of 20 KiB", system("born_host: '%s'".formatted("h".repeat(20 << 10)))),
      new Case("wrong digest", system("body_digest { type: CRC32 checksum: '1' }")),
      new Case("body that is not gzip", system("body_encoding: GZIP")),
      new Case("normal with a message group", system("message_type: NORMAL message_group: 'k'")),
      new Case("ordered without a message group", system("message_type: FIFO")),
      new Case("delayed without a time", system("message_type: DELAY")),
      new Case("delayed and ordered", system("message_type: DELAY message_group: 'k' delivery_timestamp {seconds: 1}")),
      new Case("delayed until before 1970", system("message_type: DELAY delivery_timestamp { seconds: -1 }")),
      new Case("transactional and ordered", system("message_type: TRANSACTION message_group: 'k'")),
      new Case("transactional and delayed", system("message_type: TRANSACTION delivery_timestamp { seconds: 1 }")),
      new Case("first check in an hour", firstCheck(3600)),
      new Case("first check in a day", firstCheck(86_400)));

  private static final List<Case> POLLS = List.of(
      new Case("batch of -1", "batch_size: -1"),
      new Case("batch of 5000", "batch_size: 5000"),
      new Case("invisible for 1 s", "invisible_duration { seconds: 1 }"),
      new Case("invisible for -1 s", "invisible_duration { seconds: -1 }"),
      new Case("invisible for 12 h", "invisible_duration { seconds: 43200 }"),
      new Case("invisible for a second more", "invisible_duration { seconds: 43201 }"),
      new Case("poll time of -1 s", "long_polling_timeout { seconds: -1 }"),
      new Case("poll time of an hour", "long_polling_timeout { seconds: 3600 }"),
      new Case("unknown broker and queue", "message_queue { id: 99 broker { name: 'other' } }"));

  @Scenario(runs = "java5")
  static void badSends(Scene scene) throws Exception {
    String topic = new Clients(scene).topic("MIXED");
    var raw = Raw.connect(scene);
    for (Case bad : SENDS) {
      scene.see(bad.name, status(raw, with(message(topic, "body"), bad.fields)));
    }
    scene.see("empty body", status(raw, message(topic, "")));
    scene.see("body of 4 MiB and a byte", status(raw, message(topic, "b".repeat((4 << 20) + 1))));
    scene.see("no message", status(raw));
    scene.see("two topics", status(raw, message(topic, "a"), message(scene.topic, "b")));
    scene.see("a bad one after a good one", status(raw, message(topic, "a"), message(topic, "")));
  }

  @Scenario(runs = "java5")
  static void badPolls(Scene scene) throws Exception {
    scene.send(scene.message("waiting"));
    Raw.awaitQueued(scene, scene.topic, 1);
    var raw = Raw.consumer(scene, scene.group);
    int groups = 0;
    for (Case bad : POLLS) {
      scene.see(bad.name, codes(raw.receive(with(poll(scene.topic, scene.group + "-" + groups++), bad.fields))));
    }
    scene.see("batch of 0", codes(raw.receive(poll(scene.topic, scene.group).setBatchSize(0))));
    scene.see("no invisible time", codes(raw.receive(poll(scene.topic, scene.group).clearInvisibleDuration())));
    var early = Raw.connect(scene);
    scene.see("before the settings", codes(early.receive(poll(scene.topic, scene.group + "-early"))));
  }

  @Scenario(runs = "no-auto-create")
  static void badNames(Scene scene) throws Exception {
    scene.send(scene.message("waiting"));
    Raw.awaitQueued(scene, scene.topic, 1);
    var raw = Raw.consumer(scene, scene.group);
    var topics = List.of("", " ", "a.b", "订单", "t".repeat(127), "t".repeat(128), "rmq_sys_x", "SCHEDULE_TOPIC_XXXX",
        "%DLQ%" + scene.group + "-typo", "%RETRY%" + scene.group + "-typo");
    for (String topic : topics) {
      String key = "topic " + shown(topic);
      scene.see(key + ", route", raw.route(topic).getStatus().getCodeValue());
      scene.see(key + ", send", status(raw, message(topic, "body")));
      scene.see(key + ", receive", codes(raw.receive(poll(topic, scene.group))));
      scene.see(key + ", route afterwards", raw.route(topic).getStatus().getCodeValue());
    }
    for (String group : List.of("", " ", "a.b", "订单", "g".repeat(121), "CID_RMQ_SYS_x")) {
      scene.see("group " + shown(group), codes(raw.receive(poll(scene.topic, group))));
    }
  }

  @Scenario(runs = "java5")
  static void badHandles(Scene scene) throws Exception {
    scene.send(scene.message("held"));
    var raw = Raw.consumer(scene, scene.group);
    Raw.awaitQueued(scene, scene.topic, 1);
    String real = Raw.messages(raw.receive(poll(scene.topic, scene.group))).get(0).getSystemProperties()
        .getReceiptHandle();
    String names = "topic { name: '%s' } group { name: '%s' } ".formatted(scene.topic, scene.group);
    for (String handle : List.of("", "made up")) {
      String key = " with the handle '" + handle + "'";
      scene.see("ack" + key, raw.ack(scene.topic, scene.group, handle).getStatus().getCodeValue());
      var change = with(ChangeInvisibleDurationRequest.newBuilder(), names + "invisible_duration { seconds: 60 }");
      var changed = raw.call(RpcClient::changeInvisibleDuration, change.setReceiptHandle(handle).build());
      scene.see("change" + key, changed.getStatus().getCodeValue());
      var forward = with(ForwardMessageToDeadLetterQueueRequest.newBuilder(), names).setReceiptHandle(handle).build();
      var forwarded = raw.call(RpcClient::forwardMessageToDeadLetterQueue, forward);
      scene.see("dead letter" + key, forwarded.getStatus().getCodeValue());
      var end = with(EndTransactionRequest.newBuilder(), "message_id: 'id' resolution: COMMIT");
      end.setTransactionId(handle).getTopicBuilder().setName(scene.topic);
      scene.see("commit" + key, raw.call(RpcClient::endTransaction, end.build()).getStatus().getCodeValue());
    }
    scene.see("ack of nothing", raw.ack(scene.topic, scene.group).getStatus().getCodeValue());
    scene.see("ack for another group", raw.ack(scene.topic, scene.group + "-b", real).getStatus().getCodeValue());
    var mixed = raw.ack(scene.topic, scene.group, real, "made up");
    scene.see("ack of a real and a made-up handle", mixed.getStatus().getCodeValue());
    scene.see("its entries", mixed.getEntriesList().stream().map(it -> it.getStatus().getCodeValue()).toList());
  }

  @Scenario(runs = "java5")
  static void signsOfLife(Scene scene) throws Exception {
    String group = "group { name: '%s' }".formatted(scene.group);
    var beat = with(HeartbeatRequest.newBuilder(), group + " client_type: SIMPLE_CONSUMER").build();
    var farewell = with(NotifyClientTerminationRequest.newBuilder(), group).build();
    for (String when : List.of("before", "after")) {
      var raw = when.equals("before") ? Raw.connect(scene) : Raw.consumer(scene, scene.group);
      String key = " " + when + " the settings";
      scene.see("heartbeat" + key, raw.call(RpcClient::heartbeat, beat).getStatus().getCodeValue());
      scene.see("farewell" + key, raw.call(RpcClient::notifyClientTermination, farewell).getStatus().getCodeValue());
    }
  }

  private static int status(Raw raw, Message.Builder... messages) throws Exception {
    return raw.send(messages).getStatus().getCodeValue();
  }

  private static String shown(String name) {
    return name.length() > 100 ? "of " + name.length() + " bytes" : "'" + name + "'";
  }

  private static String system(String fields) {
    return "system_properties { " + fields + " }";
  }

  private static String firstCheck(int seconds) {
    return system("message_type: TRANSACTION orphaned_transaction_recovery_duration { seconds: " + seconds + " }");
  }

  private static String property(String name, String value) {
    return "user_properties { key: '%s' value: '%s' } ".formatted(name, value);
  }

  private static String properties(int count) {
    return IntStream.range(0, count).mapToObj(index -> property("p" + index, "v")).collect(Collectors.joining());
  }
}
