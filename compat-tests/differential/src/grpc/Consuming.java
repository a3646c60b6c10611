package grpc;

import static grpc.Clients.AN_HOUR;
import static grpc.Clients.drain;
import static grpc.Clients.hold;
import static grpc.Clients.message;
import static grpc.Clients.sortedTexts;
import static grpc.Clients.text;
import static grpc.Clients.texts;

import frame.Scenario;
import frame.Scene;
import frame.Server;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.common.message.Message;

/** Every method of the simple and the push consumer, with order, retries and dead letters. */
final class Consuming {
  /** RocketMQ takes no less in a receive. */
  private static final Duration SHORTEST = Duration.ofSeconds(10);

  @Scenario(runs = "java5", slow = true)
  static void changedInvisibleTime(Scene scene) throws Exception {
    var clients = new Clients(scene);
    String topic = clients.topic("NORMAL");
    var full = message(topic, "order").setTag("paid").setKeys("order-1").addProperty("region", "eu");
    clients.producer(topic).send(full.build());
    scene.mark("the send ended");
    var consumer = clients.consumer(topic);
    var first = scene.see("first", hold(consumer, AN_HOUR));
    scene.succeeds("change to 13 hours", () -> consumer.changeInvisibleDuration(first, Duration.ofHours(13)));
    scene.succeeds("change after that refusal", () -> consumer.changeInvisibleDuration(first, AN_HOUR));

    var other = clients.consumer(topic, scene.group + "-other", FilterExpression.SUB_ALL);
    var held = hold(other, AN_HOUR);
    scene.succeeds("change to 12 hours", () -> other.changeInvisibleDuration(held, Duration.ofHours(12)));
    scene.succeeds("change to a second", () -> other.changeInvisibleDurationAsync(held, Duration.ofSeconds(1)).get());
    var second = hold(other, AN_HOUR);
    scene.seeChanges("second", second, "first");
    scene.succeeds("ack of the first delivery", () -> other.ack(held));
    scene.succeeds("ack", () -> other.ackAsync(second).get());
    scene.succeeds("second ack", () -> other.ack(second));
    scene.see("arrived afterwards", texts(drain(other, 0)));
  }

  @Scenario(runs = "java5", slow = true)
  static void lateAck(Scene scene) throws Exception {
    var clients = new Clients(scene);
    String topic = clients.topic("NORMAL");
    clients.producer(topic).send(message(topic, "slow").build());
    var consumer = clients.consumer(topic);
    var held = hold(consumer, SHORTEST);
    Thread.sleep(SHORTEST.plusSeconds(1).toMillis());
    scene.succeeds("ack after the invisible time", () -> consumer.ack(held));
  }

  @Scenario(runs = "java5")
  static void batchesAndSubscriptions(Scene scene) throws Exception {
    var clients = new Clients(scene);
    String other = scene.topic("other", 1, "");
    scene.send(new Message(other, new byte[] {'o'}));
    for (int index = 0; index < 50; index++) {
      scene.send(scene.message("m%02d".formatted(index)));
    }
    Raw.awaitQueued(scene, scene.topic, 50);
    var consumer = clients.consumer(scene.topic);
    scene.see("a batch of 3", texts(consumer.receiveAsync(3, AN_HOUR).get()));
    scene.see("size of a batch of 100", consumer.receive(100, AN_HOUR).size());
    consumer.subscribe(other, FilterExpression.SUB_ALL).unsubscribe(scene.topic);
    scene.see("topics", consumer.getSubscriptionExpressions().keySet());
    scene.see("group", consumer.getConsumerGroup());
    scene.see("arrived from the other topic", texts(drain(consumer, 1)));
  }

  @Scenario(runs = "java5")
  static void orderedMessages(Scene scene) throws Exception {
    var clients = new Clients(scene);
    String topic = clients.topic("FIFO", Scene.QUEUES);
    Clients.group(scene.group, 16, true);
    var producer = clients.producer(topic);
    var keys = List.of("order-1", "order-2", "订单 3");
    for (int step = 0; step < 4; step++) {
      for (String key : keys) {
        producer.send(message(topic, key + "/" + step).setMessageGroup(key).build());
      }
    }
    scene.mark("the sends ended");
    var got = drain(clients.consumer(topic), 12);
    for (int index = 0; index < keys.size(); index++) {
      String key = keys.get(index);
      var ofKey = got.stream().filter(it -> it.getMessageGroup().orElse("").equals(key)).toList();
      scene.see("order of key " + index, texts(ofKey));
      scene.see("first of key " + index, ofKey.get(0));
    }
  }

  @Scenario(runs = "java5", slow = true)
  static void orderBehindAHeldMessage(Scene scene) throws Exception {
    var clients = new Clients(scene);
    String topic = clients.topic("FIFO");
    Clients.group(scene.group, 16, true);
    var producer = clients.producer(topic);
    for (String body : List.of("a1", "a2", "b1")) {
      producer.send(message(topic, body).setMessageGroup(body.substring(0, 1)).build());
    }
    Raw.awaitQueued(scene, topic, 3);
    for (String group : List.of(scene.group, scene.group + "-unordered")) {
      var consumer = clients.consumer(topic, group, FilterExpression.SUB_ALL);
      scene.see("held by " + group, text(hold(consumer, AN_HOUR)));
      scene.see("meanwhile for " + group, texts(drain(consumer, 0)));
    }
  }

  @Scenario(runs = "java5", slow = true)
  static void pushRetriesAndDeadLetter(Scene scene) throws Exception {
    var clients = new Clients(scene);
    String topic = clients.topic("NORMAL");
    Clients.group(scene.group, 1, false);
    var producer = clients.producer(topic);
    var full = message(topic, "failing").setTag("paid").setKeys("order-1").addProperty("region", "eu");
    scene.see("sent", producer.send(full.build()));
    producer.send(message(topic, "fine").build());
    scene.mark("the sends ended");
    var calls = new CopyOnWriteArrayList<MessageView>();
    var consumer = clients.pushConsumer(topic, message -> {
      calls.add(message);
      return text(message).equals("fine") ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
    });
    scene.see("group", consumer.getConsumerGroup());
    scene.see("topics", consumer.getSubscriptionExpressions().keySet());

    var letters = deadLetters(scene, clients);
    scene.see("calls", sortedTexts(calls));
    calls.removeIf(message -> text(message).equals("fine"));
    scene.see("first", calls.get(0));
    scene.seeChanges("second", calls.get(1), "first");
    scene.see("dead letters", texts(letters));
    scene.seeChanges("dead letter", letters.get(0), "first");
  }

  @Scenario(runs = "java5", slow = true)
  static void pushInOrderWithARetry(Scene scene) throws Exception {
    var clients = new Clients(scene);
    String topic = clients.topic("FIFO");
    Clients.group(scene.group, 1, true);
    var producer = clients.producer(topic);
    for (String step : List.of("created", "paid", "shipped")) {
      producer.send(message(topic, step).setMessageGroup("order-1").build());
    }
    var calls = new CopyOnWriteArrayList<String>();
    clients.pushConsumer(topic, message -> {
      calls.add(text(message) + " " + message.getDeliveryAttempt());
      return calls.size() == 2 ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
    });
    Scene.await("the last step", () -> calls.stream().anyMatch(call -> call.startsWith("shipped")));
    scene.see("calls", calls);
  }

  @Scenario(runs = "java5", slow = true)
  static void pushInOrderOutOfAttempts(Scene scene) throws Exception {
    var clients = new Clients(scene);
    String topic = clients.topic("FIFO");
    Clients.group(scene.group, 0, true);
    var producer = clients.producer(topic);
    for (String step : List.of("paid", "shipped")) {
      producer.send(message(topic, step).setMessageGroup("order-1").build());
    }
    var calls = new CopyOnWriteArrayList<String>();
    clients.pushConsumer(topic, message -> {
      calls.add(text(message));
      return text(message).equals("paid") ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
    });
    Scene.await("the first step", () -> !calls.isEmpty());
    // There is no event to wait for where the next step never comes.
    Thread.sleep(SHORTEST.toMillis());
    scene.see("calls", calls);
  }

  /** As in a rolling deploy that changes the filter. */
  @Scenario(runs = "java5", slow = true)
  static void membersWithDifferentFilters(Scene scene) throws Exception {
    var clients = new Clients(scene);
    String topic = clients.topic("NORMAL");
    var payments = clients.consumer(topic, scene.group, new FilterExpression("paid"));
    var refunds = clients.consumer(topic, scene.group, new FilterExpression("refund"));
    scene.see("a first poll", refunds.receive(1, AN_HOUR));
    var producer = clients.producer(topic);
    for (String body : List.of("refund 1", "paid 2", "refund 3", "paid 4")) {
      producer.send(message(topic, body).setTag(body.split(" ")[0]).build());
    }
    scene.see("payments", sortedTexts(drain(payments, 2)));
    scene.see("refunds", sortedTexts(drain(refunds, 0)));
  }

  @Scenario(runs = "java5")
  static void namespaces(Scene scene) throws Exception {
    String topic = new Clients(scene).topic("NORMAL");
    for (String namespace : List.of("live", "test")) {
      Server.createTopic(namespace + "%" + topic, 1, "+message.type=NORMAL");
      new Clients(scene, namespace).producer(topic).send(message(topic, namespace).build());
    }
    Clients.group("test%" + scene.group);
    var got = drain(new Clients(scene, "test").consumer(topic), 1);
    scene.see("arrived in test", sortedTexts(got));
    scene.see("its topic", got.get(0).getTopic());
    scene.succeeds("a namespace with a dot", () -> new Clients(scene, "live.eu").producer(topic));
  }

  private static List<MessageView> deadLetters(Scene scene, Clients clients) throws Exception {
    String topic = "%DLQ%" + scene.group;
    Server.awaitRoute(topic);
    return drain(clients.consumer(topic, scene.group + "-audit", FilterExpression.SUB_ALL), 1);
  }
}
