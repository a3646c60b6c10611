package classic;

import static java.nio.charset.StandardCharsets.UTF_8;

import frame.Scenario;
import frame.Scene;
import frame.Server;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.MessageQueueSelector;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Request and reply. */
@SuppressWarnings("deprecation")
final class Requests {
  private static final long WAIT_MS = 30_000;

  @Scenario
  static void everyWayToRequest(Scene scene) throws Exception {
    var producer = scene.producer();
    var queue = scene.queue(1);
    MessageQueueSelector first = (queues, message, key) -> queues.get(0);
    scene.alias(producer.buildMQClientId(), "the requester");
    var asked = answer(scene, scene.pushConsumer(), null);
    var reply = producer.request(scene.message("queue"), queue, WAIT_MS);
    var request = scene.see("request", Scene.find(asked, "queue"));
    // The client takes off the time that it has spent.
    scene.relate("request.getProperties[TTL]", "there: " + (request.getProperty("TTL") != null));
    scene.see("reply", reply);
    scene.relate("reply.getProperties[TTL]", "the request's: " + request.getProperty("TTL").equals(reply.getProperty("TTL")));
    scene.relate("reply.getQueueId", "any");
    Map<String, Callable<Message>> ways = new LinkedHashMap<>();
    ways.put("plain", () -> producer.request(scene.message("plain"), WAIT_MS));
    ways.put("selector", () -> producer.request(scene.message("selector"), first, 7, WAIT_MS));
    ways.put("callback", () -> later(done -> producer.request(scene.message("callback"), done, WAIT_MS)));
    ways.put("callback, queue", () -> later(done -> producer.request(scene.message("queue"), queue, done, WAIT_MS)));
    ways.put("callback, selector", () -> later(done -> producer.request(scene.message("key"), first, 7, done, WAIT_MS)));
    ways.put("large", () -> producer.request(scene.message("large ".repeat(2000)), WAIT_MS));
    ways.forEach((way, call) -> scene.attempt(way, () -> call.call().getBody()));
  }

  @Scenario
  static void requestInANamespace(Scene scene) throws Exception {
    String namespace = "live";
    Server.createTopic(namespace + "%" + scene.topic, 1, "");
    var consumer = scene.pushConsumer();
    consumer.unsubscribe(scene.topic);
    consumer.setNamespace(namespace);
    consumer.subscribe(scene.topic, "*");
    var asked = answer(scene, consumer, namespace);
    var producer = scene.newProducer();
    producer.setNamespace(namespace);
    producer.start();
    scene.attempt("reply", () -> {
      var reply = producer.request(scene.message("price?"), WAIT_MS);
      return List.of(Scene.text(reply), reply.getTopic());
    });
    scene.see("the request's topic", Scene.find(asked, "price?").getTopic());
  }

  /** The list grows with the requests. */
  private static List<MessageExt> answer(Scene scene, DefaultMQPushConsumer consumer, String namespace)
      throws Exception {
    var replier = scene.newProducer();
    replier.setNamespace(namespace);
    replier.start();
    var asked = new CopyOnWriteArrayList<MessageExt>();
    consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
      asked.addAll(messages);
      try {
        byte[] body = ("re: " + Scene.text(messages.get(0))).getBytes(UTF_8);
        replier.send(MessageUtil.createReplyMessage(messages.get(0), body));
      } catch (Exception error) {
        scene.see("a reply's send", error);
      }
      return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    });
    consumer.start();
    return asked;
  }

  private static Message later(Callback.Call call) throws Exception {
    return Callback.await(Message.class, call);
  }
}
