package classic.v4;

import static java.nio.charset.StandardCharsets.UTF_8;

import classic.Reading;
import frame.Scenario;
import frame.Scene;
import frame.Server;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.rocketmq.client.MQAdmin;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;

/** The methods that the client 5 has dropped or changed. */
@SuppressWarnings("deprecation")
final class OnlyInJava4 {
  @Scenario(runs = "java4")
  static void olderMethods(Scene scene) throws Exception {
    String id = scene.send(scene.message("m")).getOffsetMsgId();
    var push = scene.pushConsumer();
    Scene.find(scene.collect(push), "m");
    var clients = Map.<String, MQAdmin>of(
        "producer", scene.producer(), "push", push, "pull", Reading.pullConsumer(scene, scene.group + "-pull"));
    new TreeMap<>(clients).forEach((name, client) -> {
      String topic = scene.topic + "-" + name;
      scene.attempt(name + ": view", () -> client.viewMessage(id).getBody());
      scene.succeeds(name + ": create", () -> client.createTopic("TBW102", topic, 2));
      scene.succeeds(name + ": create with a flag", () -> client.createTopic("TBW102", topic + "-flag", 2, 0));
    });
    var producer = new TransactionMQProducer(scene.topic + "-transactions", Server.SIGNER);
    producer.setTransactionCheckListener(message -> LocalTransactionState.UNKNOW);
    scene.configure(producer, producer::shutdown).start();
    scene.attempt("transaction", () -> producer.sendMessageInTransaction(
        scene.message("half"), (message, argument) -> LocalTransactionState.ROLLBACK_MESSAGE, null).getSendStatus());
  }

  @Scenario(runs = "no-auto-create")
  static void topicsAreOnlyMadeOnPurpose(Scene scene) throws Exception {
    scene.succeeds("send", () -> scene.producer().send(new Message(scene.topic + "-typo", "m".getBytes(UTF_8))));
    scene.succeeds("by the template", () -> scene.admin().createTopic("TBW102", scene.topic + "-a", 2));
    for (String key : List.of("DefaultCluster", "gimbal", scene.topic)) {
      String made = scene.topic + "-" + key;
      if (scene.succeeds("by " + key, () -> scene.admin().createTopic(key, made, 2))) {
        Server.awaitRoute(made);
        scene.see("queues by " + key, scene.admin().examineTopicRouteInfo(made).getQueueDatas().get(0).getReadQueueNums());
      }
    }
    scene.see("queues to send to", scene.producer().fetchPublishMessageQueues(scene.topic).size());
  }
}
