package grpc;

import static grpc.Clients.drain;
import static grpc.Clients.message;
import static grpc.Clients.sortedTexts;
import static grpc.Clients.text;

import frame.Scenario;
import frame.Scene;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** Every method of the producer, with every type of message. */
final class Producing {
  @Scenario(runs = "java5")
  static void normalMessages(Scene scene) throws Exception {
    var clients = new Clients(scene);
    String topic = clients.topic("NORMAL", Scene.QUEUES);
    var producer = clients.producer(topic);
    scene.mark("the sends began");
    scene.see("sent bare", producer.send(message(topic, "bare").build()));
    var full = message(topic, "full").setTag("已付").setKeys("order-1", "用户-7").addProperty("region", "süd");
    scene.see("sent full", producer.sendAsync(full.build()).get());
    var twice = message(topic, "twice").build();
    scene.see("sent once", producer.send(twice));
    scene.see("sent again", producer.send(twice));
    scene.mark("the sends ended");

    var got = drain(clients.consumer(topic), 4);
    scene.see("copies of a message that was sent twice", got.stream().filter(it -> text(it).equals("twice")).count());
    got.removeIf(message -> text(message).equals("twice"));
    clients.seeEach(got, "bare");
  }

  @Scenario(runs = "java5")
  static void bodySizes(Scene scene) throws Exception {
    var clients = new Clients(scene);
    String topic = clients.topic("NORMAL");
    var producer = clients.producer(topic);
    int stored = 0;
    for (int size : List.of(1, 4096, (4 << 20) - 1024, 4 << 20, (4 << 20) + 1)) {
      var sized = message(topic, "replaced").setBody(new byte[size]).build();
      stored += scene.succeeds("send of " + size, () -> producer.send(sized)) ? 1 : 0;
    }
    scene.see("got", drain(clients.consumer(topic), stored).stream().map(MessageView::getBody).toList());
  }

  @Scenario(runs = "java5")
  static void messageTypes(Scene scene) throws Exception {
    var clients = new Clients(scene);
    var producer = clients.producer();
    for (String type : List.of("none", "NORMAL", "FIFO", "DELAY", "TRANSACTION", "MIXED")) {
      String topic = type.equals("none") ? scene.topic : clients.topic(type);
      String to = " to a topic of type " + type;
      scene.succeeds("normal" + to, () -> producer.send(message(topic, "a").build()));
      scene.succeeds("ordered" + to, () -> producer.send(message(topic, "b").setMessageGroup("key").build()));
      var delayed = message(topic, "c").setDeliveryTimestamp(System.currentTimeMillis() + 3_600_000);
      scene.succeeds("delayed" + to, () -> producer.send(delayed.build()));
      scene.succeeds("transactional" + to, () -> begin(producer, topic, "d").rollback());
    }
  }

  @Scenario(runs = {"java5", "no-auto-create"})
  static void unknownNames(Scene scene) throws Exception {
    var clients = new Clients(scene);
    scene.succeeds("start of a producer", () -> clients.producer(scene.topic + "-a"));
    scene.succeeds("send", () -> clients.producer().send(message(scene.topic + "-b", "first").build()));
    scene.succeeds("start of a consumer", () -> clients.consumer(scene.topic + "-c"));
    scene.succeeds("start in an unknown group", () ->
        clients.consumerOfAnyGroup(scene.topic, scene.group + "-new", FilterExpression.SUB_ALL));
  }

  @Scenario(runs = "java5", slow = true)
  static void delayedMessages(Scene scene) throws Exception {
    var clients = new Clients(scene);
    String topic = clients.topic("DELAY");
    var producer = clients.producer(topic);
    long now = scene.mark("the sends began");
    // RocketMQ keeps whole seconds. On a busy machine too, the send must come before it.
    long due = scene.alias((now / 1000 + 12) * 1000, "the due time");
    long past = scene.alias(now - 60_000, "a minute ago");
    seeReceipt(scene, "sent soon", producer.send(message(topic, "soon").setDeliveryTimestamp(due).build()));
    seeReceipt(scene, "sent past", producer.send(message(topic, "past").setDeliveryTimestamp(past).build()));
    scene.mark("the sends ended");
    for (int hours : List.of(23, 25, 24 * 367)) {
      var distant = message(topic, "distant").setDeliveryTimestamp(now + Duration.ofHours(hours).toMillis());
      scene.succeeds("send for " + hours + " hours ahead", () -> producer.send(distant.build()));
    }
    clients.seeEach(drain(clients.consumer(topic), 2), "soon");
  }

  @Scenario(runs = "java5", slow = true)
  static void recalledMessages(Scene scene) throws Exception {
    var clients = new Clients(scene);
    String topic = clients.topic("DELAY");
    String other = scene.topic("other", 1, "+message.type=DELAY");
    var producer = clients.producer(topic, other);
    // The first send is the slow one.
    producer.send(message(other, "first").setDeliveryTimestamp(System.currentTimeMillis()).build());
    long due = System.currentTimeMillis() + 12_000;
    var recalled = producer.send(message(topic, "recalled").setDeliveryTimestamp(due).build());
    String handle = seeReceipt(scene, "sent", recalled);
    String keptHandle = producer.send(message(topic, "kept").setDeliveryTimestamp(due).build()).getRecallHandle();
    scene.attempt("recall", () -> producer.recallMessage(topic, handle));
    scene.attempt("second recall", () -> producer.recallMessageAsync(topic, handle).get());
    scene.attempt("recall in another topic", () -> producer.recallMessage(other, keptHandle));
    scene.attempt("recall with a made-up handle", () -> producer.recallMessage(topic, "made up"));
    scene.see("arrived", sortedTexts(drain(clients.consumer(topic), 1)));
    scene.attempt("recall after the delivery", () -> producer.recallMessage(topic, keptHandle));
  }

  @Scenario(runs = "java5")
  static void decidedTransactions(Scene scene) throws Exception {
    var clients = new Clients(scene);
    String topic = clients.topic("TRANSACTION");
    var producer = clients.producer(topic);
    scene.mark("the send began");
    var committed = producer.beginTransaction();
    var full = message(topic, "committed").setTag("paid").setKeys("order-1").addProperty("region", "eu");
    scene.see("sent", producer.send(full.build(), committed));
    scene.mark("the send ended");
    scene.succeeds("commit", committed::commit);
    var rolledBack = begin(producer, topic, "rolled back");
    scene.succeeds("rollback", rolledBack::rollback);
    scene.succeeds("second commit", committed::commit);
    scene.succeeds("second rollback", rolledBack::rollback);
    scene.succeeds("rollback after a commit", committed::rollback);
    scene.succeeds("commit after a rollback", rolledBack::commit);
    clients.seeEach(drain(clients.consumer(topic), 1), "committed");
  }

  @Scenario(runs = "java5", slow = true)
  static void checkedTransactions(Scene scene) throws Exception {
    var clients = new Clients(scene);
    String topic = clients.topic("TRANSACTION");
    var checks = new CopyOnWriteArrayList<String>();
    Map<String, MessageView> firstChecks = new ConcurrentHashMap<>();
    var producer = clients.producer(message -> {
      checks.add(text(message));
      firstChecks.putIfAbsent(text(message), message);
      return switch (text(message)) {
        case "commit" -> TransactionResolution.COMMIT;
        case "rollback" -> TransactionResolution.ROLLBACK;
        default ->
            Collections.frequency(checks, "third") < 3 ? TransactionResolution.UNKNOWN : TransactionResolution.COMMIT;
      };
    }, topic);
    scene.mark("the sends began");
    var full = message(topic, "commit").setTag("paid").setKeys("order-1").addProperty("region", "eu");
    scene.see("sent", producer.send(full.build(), producer.beginTransaction()));
    begin(producer, topic, "rollback");
    begin(producer, topic, "third");
    scene.mark("the sends ended");

    var consumer = clients.consumer(topic);
    var got = drain(consumer, 2);
    if (!sortedTexts(got).contains("third")) {
      got.addAll(drain(consumer, 1));
    }
    scene.see("checked", firstChecks.keySet());
    scene.see("the one that was unknown twice had a third check", Collections.frequency(checks, "third") >= 3);
    scene.see("check", firstChecks.get("commit"));
    // A busy RocketMQ checks again before the first answer is in, and delivers a copy for each commit.
    scene.see("arrived", sortedTexts(got).stream().distinct().toList());
    scene.seeChanges("got", got.stream().filter(it -> text(it).equals("commit")).findFirst().orElseThrow(), "check");
  }

  private static Transaction begin(Producer producer, String topic, String body) throws Exception {
    var transaction = producer.beginTransaction();
    producer.send(message(topic, body).build(), transaction);
    return transaction;
  }

  /** Returns its handle, whose form is each server's own. */
  private static String seeReceipt(Scene scene, String key, SendReceipt receipt) {
    if (!receipt.getRecallHandle().isEmpty()) {
      scene.alias(receipt.getRecallHandle(), "a handle");
    }
    return scene.see(key, receipt).getRecallHandle();
  }
}
