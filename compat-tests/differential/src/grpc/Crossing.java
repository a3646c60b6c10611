package grpc;

import static grpc.Clients.AN_HOUR;
import static grpc.Clients.drain;
import static grpc.Clients.hold;
import static grpc.Clients.message;
import static grpc.Clients.texts;

import frame.Scenario;
import frame.Scene;
import frame.Server;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Messages that one protocol sends and the other receives. */
final class Crossing {
  @Scenario(slow = true)
  static void fromClassic(Scene scene) throws Exception {
    var clients = new Clients(scene);
    scene.producer();
    long now = scene.mark("the sends began");
    scene.see("sent", scene.send(scene.message("bare")).getMsgId());
    var full = scene.message("full");
    full.setTags("已付");
    full.setKeys("order-1 用户-7");
    full.setFlag(42);
    full.putUserProperty("region", "süd");
    scene.send(full);
    var batch = List.of(scene.message("batch 1"), scene.message("batch 2"));
    scene.producer().send(batch, scene.queue(0));
    scene.send(with(scene.message("keyed"), Map.of("__SHARDINGKEY", "order-1", "TRACE_CONTEXT", "00-01")));
    scene.send(with(scene.message("level"), Map.of("DELAY", "1")));
    String due = scene.alias(Long.toString((now / 1000 + 4) * 1000), "the due time");
    scene.send(with(scene.message("timer"), Map.of("TIMER_DELIVER_MS", due)));
    scene.send(with(scene.message("timer in ms"), Map.of("TIMER_DELAY_MS", "2000")));
    commit(scene, scene.message("committed"));
    clients.seeEach(drain(clients.consumer(scene.topic), 9), "bare");
  }

  /** A gRPC producer could not send these. */
  @Scenario
  static void oddTextsFromClassic(Scene scene) throws Exception {
    var odd = scene.message("odd");
    odd.setTags("refund|eu");
    odd.setKeys(" a  b\tc\u00a0d\u3000e ");
    odd.putUserProperty("lines", "one\ntwo");
    scene.send(odd);
    var got = hold(new Clients(scene).consumer(scene.topic), AN_HOUR);
    scene.see("tag", got.getTag());
    scene.see("keys", got.getKeys());
    scene.see("properties", got.getProperties());
  }

  /** A classic client compresses a body of 4 KiB or more, in the run's format. */
  @Scenario
  static void compressedFromClassic(Scene scene) throws Exception {
    scene.send(scene.message("large" + " ".repeat(5000)));
    scene.see("body", hold(new Clients(scene).consumer(scene.topic), AN_HOUR).getBody());
  }

  @Scenario(slow = true)
  static void toClassic(Scene scene) throws Exception {
    var clients = new Clients(scene);
    String topic = clients.topic("MIXED");
    var producer = clients.producer(topic);
    scene.mark("the sends began");
    scene.see("sent", producer.send(message(topic, "bare").build()).getMessageId());
    producer.send(message(topic, "full").setTag("已付").setKeys("order-1", "用户-7").addProperty("a", "ü").build());
    producer.send(message(topic, "ordered").setMessageGroup("order-1").build());
    var transaction = producer.beginTransaction();
    producer.send(message(topic, "committed").build(), transaction);
    transaction.commit();

    var got = scene.collect(scene.pushConsumer(topic, scene.group));
    Scene.find(got, "committed");
    long due = scene.alias((System.currentTimeMillis() / 1000 + 6) * 1000, "the due time");
    producer.send(message(topic, "delayed").setDeliveryTimestamp(due).build());
    Scene.find(got, "delayed");
    var all = scene.drain(got, topic, 1);
    scene.see("arrived", Scene.bodies(all));
    scene.see("got bare", Scene.find(all, "bare"));
    for (String body : List.of("full", "ordered", "committed", "delayed")) {
      scene.seeChanges("got " + body, Scene.find(all, body), "got bare");
    }
  }

  /** The group keeps each queue's order, and no message has a message group. */
  @Scenario(slow = true)
  static void orderOfAQueue(Scene scene) throws Exception {
    var clients = new Clients(scene);
    Clients.group(scene.group, 16, true);
    for (String step : List.of("created", "paid", "shipped")) {
      scene.producer().send(scene.message(step), (queues, message, key) -> queues.get(0), "order-1");
    }
    Raw.awaitQueued(scene, scene.topic, 3);
    var consumer = clients.consumer(scene.topic);
    var first = hold(consumer, AN_HOUR);
    scene.see("first", Clients.text(first));
    scene.see("while that is held", texts(drain(consumer, 0)));
    consumer.ack(first);
    scene.see("after its ack", texts(drain(consumer, 0)));
  }

  @Scenario(slow = true)
  static void deadLetterOfAClassicGroup(Scene scene) throws Exception {
    var clients = new Clients(scene);
    var failing = scene.message("failing");
    failing.setTags("paid");
    failing.putUserProperty("region", "eu");
    scene.see("sent", scene.send(failing).getMsgId());
    scene.mark("the send ended");
    var classic = scene.pushConsumer();
    classic.setMaxReconsumeTimes(0);
    classic.registerMessageListener((MessageListenerConcurrently) (messages, context) ->
        ConsumeConcurrentlyStatus.RECONSUME_LATER);
    classic.start();
    String letters = "%DLQ%" + scene.group;
    Server.awaitRoute(letters);
    scene.see("got", drain(clients.consumer(letters, scene.group + "-audit", FilterExpression.SUB_ALL), 1));
  }

  private static Message with(Message message, Map<String, String> properties) {
    message.getProperties().putAll(properties);
    return message;
  }

  private static void commit(Scene scene, Message message) throws Exception {
    var producer = new TransactionMQProducer(scene.topic + "-transactions", Server.SIGNER);
    producer.setTransactionListener(new TransactionListener() {
      @Override
      public LocalTransactionState executeLocalTransaction(Message half, Object argument) {
        return LocalTransactionState.COMMIT_MESSAGE;
      }

      @Override
      public LocalTransactionState checkLocalTransaction(MessageExt half) {
        return LocalTransactionState.UNKNOW;
      }
    });
    scene.configure(producer, producer::shutdown).start();
    producer.sendMessageInTransaction(message, null);
  }
}
