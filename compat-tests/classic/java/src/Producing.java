import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;

final class Producing {
  static void sends(Scene scene) throws Exception {
    var full = new Message(scene.topic, "paid", "order-1 用户-7", 42, "sync 订单".getBytes(UTF_8), true);
    full.putUserProperty("region", "süd");
    SendResult sent = scene.send(full);

    var answer = new CompletableFuture<SendResult>();
    scene.producer.send(scene.message("async"), new SendCallback() {
      @Override
      public void onSuccess(SendResult result) {
        answer.complete(result);
      }

      @Override
      public void onException(Throwable error) {
        answer.completeExceptionally(error);
      }
    });
    Scene.same(SendStatus.SEND_OK, answer.get(30, TimeUnit.SECONDS).getSendStatus());
    SendResult batch = scene.producer.send(List.of(scene.message("b0"), scene.message("b1")));
    Scene.same(2, batch.getOffsetMsgId().split(",").length);
    SendResult first = scene.producer.send(scene.message("k0"), Clients::byKey, 3);
    SendResult second = scene.producer.send(scene.message("k1"), Clients::byKey, 3);
    Scene.same(3, second.getMessageQueue().getQueueId());
    Scene.same(first.getQueueOffset() + 1, second.getQueueOffset());
    scene.producer.sendOneway(scene.message("one-way"));

    var got = Scene.collect(scene.pushConsumer());
    Scene.expect(List.of("sync 订单", "async", "b0", "b1", "k0", "k1", "one-way"), got);
    var read = (MessageClientExt) find(got, "sync 订单");
    Scene.same(
        List.of(sent.getMsgId(), "paid", "order-1 用户-7", 42, "süd", 0),
        List.of(read.getMsgId(), read.getTags(), read.getKeys(), read.getFlag(),
            read.getUserProperty("region"), read.getReconsumeTimes()));
    Scene.same(place(sent, 0), place(read));
    Scene.same(place(batch, 1), place(find(got, "b1")));
    // The rest of it is the address of a node.
    Scene.same(sent.getOffsetMsgId().substring(16), read.getOffsetMsgId().substring(16));
  }

  /** The codec is this JVM's setting. */
  static void compressed(Scene scene) throws Exception {
    var bodies = List.of("订单 ".repeat(2000), "x".repeat(3 << 20));
    for (String body : bodies) {
      scene.send(scene.message(body));
    }
    var got = Scene.collect(scene.pushConsumer());
    Scene.await("both", () -> got.size() == 2);
    Scene.check(Scene.bodies(got).containsAll(bodies), "a body has changed");
    Scene.check(got.stream().allMatch(it -> it.getStoreSize() < 100_000), "it came expanded");
  }

  static void delays(Scene scene) throws Exception {
    var got = Scene.collect(scene.pushConsumer());
    long now = System.currentTimeMillis();
    Message level = scene.message("level");
    level.setDelayTimeLevel(2);
    Message timer = scene.message("timer");
    MessageAccessor.putProperty(timer, "TIMER_DELIVER_MS", Long.toString(now + 3000));
    Message never = scene.message("never");
    MessageAccessor.putProperty(never, "TIMER_DELAY_SEC", "3600");
    for (Message message : List.of(level, timer, never)) {
      scene.send(message);
    }
    Scene.expect(List.of("level", "timer"), got);
    Scene.check(find(got, "level").getStoreTimestamp() >= now + 5000, "the level came early");
    // RocketMQ rounds a timer down to its second.
    long earliest = now + Scene.differs(3000, 2000);
    Scene.check(find(got, "timer").getStoreTimestamp() >= earliest, "the timer came early");
  }

  /** The producer that is asked is another than the one that sent. */
  static void transactions(Scene scene) throws Exception {
    var got = Scene.collect(scene.pushConsumer());
    Map<String, String> ids = new ConcurrentHashMap<>();
    Map<String, String> asked = new ConcurrentHashMap<>();
    var sender = transactional(scene, (message) -> LocalTransactionState.UNKNOW);
    for (String body : List.of("COMMIT_MESSAGE", "ROLLBACK_MESSAGE", "UNKNOW yes", "UNKNOW no")) {
      ids.put(body, sender.sendMessageInTransaction(scene.message(body), null).getMsgId());
    }
    Scene.expect(List.of("COMMIT_MESSAGE"), got);
    sender.shutdown();

    var successor = transactional(scene, (message) -> {
      asked.put(Clients.text(message), message.getTransactionId());
      return Clients.text(message).endsWith("yes")
          ? LocalTransactionState.COMMIT_MESSAGE
          : LocalTransactionState.ROLLBACK_MESSAGE;
    });
    // It knows of no broker until it has sent.
    successor.sendMessageInTransaction(scene.message("ROLLBACK_MESSAGE"), null);
    ids.keySet().retainAll(Set.of("UNKNOW yes", "UNKNOW no"));
    Scene.await("both checks", () -> asked.entrySet().containsAll(ids.entrySet()));
    Scene.expect(List.of("COMMIT_MESSAGE", "UNKNOW yes"), got);
    Scene.same(ids.get("UNKNOW yes"), find(got, "UNKNOW yes").getMsgId());
  }

  private interface Checker {
    LocalTransactionState check(MessageExt message);
  }

  /** A body's first word is the outcome of its local transaction. */
  private static TransactionMQProducer transactional(Scene scene, Checker checker) throws Exception {
    var producer = new TransactionMQProducer(scene.topic + "-transactions", Clients.SIGNER);
    producer.setTransactionListener(new TransactionListener() {
      @Override
      public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
        return LocalTransactionState.valueOf(Clients.text(message).split(" ")[0]);
      }

      @Override
      public LocalTransactionState checkLocalTransaction(MessageExt message) {
        return checker.check(message);
      }
    });
    producer.setHeartbeatBrokerInterval(2000);
    scene.configure(producer, producer::shutdown).start();
    return producer;
  }

  static void requestReply(Scene scene) throws Exception {
    var replier = scene.producer(scene.topic + "-repliers");
    var consumer = scene.pushConsumer();
    consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
      byte[] body = ("re: " + Clients.text(messages.get(0))).getBytes(UTF_8);
      var error = Scene.failure(() -> replier.send(MessageUtil.createReplyMessage(messages.get(0), body)));
      return error == null
          ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
          : ConsumeConcurrentlyStatus.RECONSUME_LATER;
    });
    consumer.start();
    for (String question : List.of("price?", "stock?")) {
      Message reply = scene.producer.request(scene.message(question), 30_000);
      Scene.same("re: " + question, Clients.text(reply));
    }
  }

  static void trace(Scene scene) throws Exception {
    var traced = new DefaultMQProducer(scene.topic + "-traced", Clients.SIGNER, true, null);
    scene.configure(traced, traced::shutdown).start();
    String id = traced.send(scene.message("traced")).getMsgId();
    var traces = Scene.collect(scene.pushConsumer("RMQ_SYS_TRACE_TOPIC", scene.group));
    Scene.await("its trace", () -> Scene.bodies(traces).stream().anyMatch(it -> it.contains(id)));
  }

  static void autoCreation(Scene scene) throws Exception {
    String topic = scene.topic + "-new";
    scene.send(new Message(topic, "first".getBytes(UTF_8)));
    scene.awaitRoute(topic);
    Scene.expect(List.of("first"), Scene.collect(scene.pushConsumer(topic, scene.group)));
  }

  static void repeatedSend(Scene scene) throws Exception {
    Message message = scene.message("m");
    scene.send(message);
    scene.send(message);
    Scene.expect(Scene.differs(List.of("m"), List.of("m", "m")), Scene.collect(scene.pushConsumer()));
  }

  static void controlCharacters(Scene scene) throws Exception {
    Message message = scene.message("m");
    message.putUserProperty("note", "bell \u0007");
    Scene.same(Scene.differs(true, false), Scene.failure(() -> scene.send(message)) != null);
  }

  private static MessageExt find(List<MessageExt> messages, String body) {
    return messages.stream().filter(it -> Clients.text(it).equals(body)).findFirst().orElseThrow();
  }

  private static List<Number> place(SendResult sent, int index) {
    return List.of(sent.getMessageQueue().getQueueId(), sent.getQueueOffset() + index);
  }

  private static List<Number> place(MessageExt message) {
    return List.of(message.getQueueId(), message.getQueueOffset());
  }
}
