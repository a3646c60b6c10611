package classic;

import static java.nio.charset.StandardCharsets.UTF_8;

import frame.Scenario;
import frame.Scene;
import frame.Server;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Half messages. A body's first word is the outcome of its local transaction. */
@SuppressWarnings("deprecation")
final class Transactions {
  private interface Checker {
    LocalTransactionState check(MessageExt message);
  }

  @Scenario
  static void transactionDecidedAtOnce(Scene scene) throws Exception {
    String topic = scene.topic("single", 1, "");
    var got = scene.collect(scene.pushConsumer(topic, scene.group));
    var producer = start(scene, message -> LocalTransactionState.UNKNOW);
    var dropped = producer.sendMessageInTransaction(new Message(topic, "ROLLBACK_MESSAGE".getBytes(UTF_8)), null);
    scene.see("rolled back", dropped.getOffsetMsgId());
    var message = new Message(topic, "paid", "order-1", "COMMIT_MESSAGE".getBytes(UTF_8));
    Delays.seeWithheld(scene, "sent", producer.sendMessageInTransaction(message, null));
    scene.see("its transaction id", message.getTransactionId());
    Scene.find(got, "COMMIT_MESSAGE");
    scene.see("got", scene.drain(got, topic, 1));
  }

  /** The producer that is asked is another than the one that sent. */
  @Scenario(slow = true)
  static void transactionChecked(Scene scene) throws Exception {
    String topic = scene.topic("single", 1, "");
    var got = scene.collect(scene.pushConsumer(topic, scene.group));
    var sender = start(scene, message -> LocalTransactionState.UNKNOW);
    for (String body : List.of("UNKNOW no", "UNKNOW yes")) {
      scene.see(body, sender.sendMessageInTransaction(new Message(topic, body.getBytes(UTF_8)), null).getMsgId());
    }
    sender.shutdown();
    var asked = new CopyOnWriteArrayList<MessageExt>();
    var successor = start(scene, message -> {
      asked.add(message);
      return Scene.text(message).endsWith("yes")
          ? LocalTransactionState.COMMIT_MESSAGE
          : LocalTransactionState.ROLLBACK_MESSAGE;
    });
    // It knows of no broker until it has sent.
    successor.sendMessageInTransaction(new Message(topic, "ROLLBACK_MESSAGE".getBytes(UTF_8)), null);
    scene.see("the other's id", Scene.find(asked, "UNKNOW no").getMsgId());
    var question = scene.see("asked", Scene.find(asked, "UNKNOW yes"));
    scene.relate("asked.getQueueOffset", "a number of the broker's own");
    // The first producer may have been asked too.
    scene.relate("asked.getProperties[TRANSACTION_CHECK_TIMES]",
        "positive: " + (Integer.parseInt(question.getProperty("TRANSACTION_CHECK_TIMES")) > 0));
    var committed = Scene.find(got, "UNKNOW yes");
    scene.see("got", List.of(committed.getMsgId(), String.valueOf(committed.getTransactionId())));
    scene.see("bodies", Set.copyOf(Scene.bodies(scene.drain(got, topic, 1))));
  }

  @Scenario
  static void transactionSentOn(Scene scene) throws Exception {
    var got = scene.collect(scene.pushConsumer());
    start(scene, message -> LocalTransactionState.UNKNOW).sendMessageInTransaction(scene.message("COMMIT_MESSAGE"), null);
    var first = Scene.find(got, "COMMIT_MESSAGE");
    got.clear();
    scene.send(first);
    scene.see("it comes at once", !scene.drain(got).isEmpty());
  }

  @Scenario
  static void transactionWithALateFirstCheck(Scene scene) throws Exception {
    var producer = start(scene, message -> LocalTransactionState.UNKNOW);
    for (String seconds : List.of("60", "7200", "-1", "x")) {
      var message = scene.message("ROLLBACK_MESSAGE");
      message.putUserProperty("CHECK_IMMUNITY_TIME_IN_SECONDS", seconds);
      scene.succeeds(seconds, () -> producer.sendMessageInTransaction(message, null));
    }
  }

  private static TransactionMQProducer start(Scene scene, Checker checker) throws Exception {
    var producer = new TransactionMQProducer(scene.topic + "-transactions", Server.SIGNER);
    producer.setTransactionListener(new TransactionListener() {
      @Override
      public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
        return LocalTransactionState.valueOf(Scene.text(message).split(" ")[0]);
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
}
