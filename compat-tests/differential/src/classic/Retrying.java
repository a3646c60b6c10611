package classic;

import static java.nio.charset.StandardCharsets.UTF_8;

import frame.Scenario;
import frame.Scene;
import frame.Server;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Messages that a consumer fails or sends back. */
@SuppressWarnings("deprecation")
final class Retrying {
  @Scenario(slow = true)
  static void retries(Scene scene) throws Exception {
    var poison = new Message(scene.topic, "paid", "order-1", "poison".getBytes(UTF_8));
    poison.putUserProperty("region", "south");
    scene.see("sent", scene.send(poison, 2));
    var attempts = new CopyOnWriteArrayList<MessageExt>();
    var times = new CopyOnWriteArrayList<Long>();
    var consumer = scene.pushConsumer();
    consumer.setMaxReconsumeTimes(2);
    scene.mark("the send");
    start(consumer, (messages, context) -> {
      times.add(System.currentTimeMillis());
      attempts.addAll(messages);
      // The ladder's first step, and then the shortest level.
      context.setDelayLevelWhenNextConsume(attempts.size() == 1 ? 0 : 1);
      return ConsumeConcurrentlyStatus.RECONSUME_LATER;
    });
    var letters = Reading.deadLetters(scene);
    scene.see("attempts", attempts.size());
    scene.see("first", attempts.get(0));
    scene.seeChanges("second", attempts.get(1), "first");
    scene.seeChanges("third", attempts.get(2), "first");
    scene.see("dead letters", letters.size());
    scene.seeChanges("dead letter", letters.get(0), "first");
    scene.see("the first retry waited 10 s", times.get(1) - times.get(0) >= 10_000);
    scene.see("the second waited 1 s", times.get(2) - times.get(1) >= 1000);
  }

  @Scenario
  static void straightToTheDeadLetters(Scene scene) throws Exception {
    scene.send(scene.message("poison"));
    start(scene.pushConsumer(), (messages, context) -> {
      context.setDelayLevelWhenNextConsume(-1);
      return ConsumeConcurrentlyStatus.RECONSUME_LATER;
    });
    scene.see("dead letters", attempts(Reading.deadLetters(scene)));
  }

  /** The group allows one retry, and the consumer has chosen no number. */
  @Scenario(slow = true)
  static void retriesOfTheGroup(Scene scene) throws Exception {
    Server.createGroup(scene.group, 1, false);
    scene.send(scene.message("poison"));
    var calls = new CopyOnWriteArrayList<MessageExt>();
    start(scene.pushConsumer(), (messages, context) -> {
      calls.addAll(messages);
      context.setDelayLevelWhenNextConsume(1);
      return calls.size() < 3 ? ConsumeConcurrentlyStatus.RECONSUME_LATER : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    });
    Scene.await("an end", () -> calls.size() == 3 || Reading.hasDeadLetter(scene));
    scene.see("calls", attempts(calls));
  }

  /** The group allows one retry, and the handler succeeds after 20 s. */
  @Scenario(slow = true)
  static void orderlyRetriesOfTheGroup(Scene scene) throws Exception {
    Server.createGroup(scene.group, 1, false);
    scene.send(scene.message("poison"));
    scene.send(scene.message("next"));
    var calls = new CopyOnWriteArrayList<String>();
    Reading.startOrderly(scene.pushConsumer(), (messages, context) -> {
      calls.add(Scene.text(messages.get(0)));
      return calls.contains("next") || calls.size() > 400
          ? ConsumeOrderlyStatus.SUCCESS
          : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
    });
    Scene.await("the next", () -> calls.contains("next"));
    scene.see("it was retried", calls.indexOf("next") > 1);
    scene.see("it is a dead letter", Reading.hasDeadLetter(scene));
  }

  @Scenario
  static void orderlyDeadLetter(Scene scene) throws Exception {
    var consumer = scene.pushConsumer();
    consumer.setMaxReconsumeTimes(1);
    scene.see("calls", failInOrder(scene, consumer));
    scene.see("dead letters", Reading.deadLetters(scene));
  }

  private static List<String> failInOrder(Scene scene, DefaultMQPushConsumer consumer) throws Exception {
    scene.see("id", scene.send(scene.message("poison")).getMsgId());
    scene.send(scene.message("next"));
    var calls = new CopyOnWriteArrayList<String>();
    Reading.startOrderly(consumer, (messages, context) -> {
      calls.addAll(attempts(messages));
      boolean fails = Scene.text(messages.get(0)).equals("poison") && calls.size() < 4;
      return fails ? ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT : ConsumeOrderlyStatus.SUCCESS;
    });
    Scene.await("the next", () -> calls.contains("next 0"));
    return calls;
  }

  @Scenario(slow = true)
  static void orderlyHandlerSendsBack(Scene scene) throws Exception {
    scene.send(scene.message("later"));
    var calls = new CopyOnWriteArrayList<MessageExt>();
    var consumer = scene.pushConsumer();
    Reading.startOrderly(consumer, (messages, context) -> {
      calls.addAll(messages);
      return ConsumeOrderlyStatus.SUCCESS;
    });
    var first = Scene.find(calls, "later");
    scene.succeeds("send back", () -> consumer.sendMessageBack(first, 1));
    Scene.await("an end", () -> calls.size() == 2 || Reading.hasDeadLetter(scene));
    scene.see("calls", attempts(calls));
  }

  @Scenario(slow = true)
  static void concurrentHandlerSendsBack(Scene scene) throws Exception {
    scene.send(scene.message("later"));
    var consumer = scene.pushConsumer();
    var got = scene.collect(consumer);
    var first = Scene.find(got, "later");
    scene.succeeds("send back", () -> consumer.sendMessageBack(first, 1, first.getBrokerName()));
    Scene.await("its retry", () -> got.size() == 2);
    scene.see("calls", attempts(got));
  }

  /** Such a consumer reads its retry topic by itself. */
  @Scenario
  static void pullConsumerSendsBack(Scene scene) throws Exception {
    scene.sendMany("m", 9);
    Reading.awaitEnd(scene, scene.queue(0), 3);
    var consumer = Reading.pullConsumer(scene, scene.group);
    var got = consumer.pull(scene.queue(0), "*", 0, 3).getMsgFoundList();
    scene.succeeds("with a level", () -> consumer.sendMessageBack(got.get(0), 1));
    scene.succeeds("with a broker", () -> consumer.sendMessageBack(got.get(1), 1, "gimbal"));
    scene.succeeds("with a group", () -> consumer.sendMessageBack(got.get(2), 1, "gimbal", scene.group));
    var retries = Scene.queue("%RETRY%" + scene.group, 0);
    Server.awaitRoute(retries.getTopic());
    Scene.await("the retries", () -> consumer.pull(retries, "*", 0, 3).getNextBeginOffset() == 3);
    var retried = consumer.pull(retries, "*", 0, 3).getMsgFoundList();
    scene.see("retries", attempts(retried));
    scene.see("topic", retried.get(0).getTopic());
  }

  @Scenario
  static void sendToARetryTopic(Scene scene) throws Exception {
    scene.drain(scene.collect(scene.pushConsumer()));
    Server.awaitRoute("%RETRY%" + scene.group);
    scene.succeeds("send", () -> scene.send(new Message("%RETRY%" + scene.group, "new".getBytes(UTF_8))));
  }

  private static void start(DefaultMQPushConsumer consumer, MessageListenerConcurrently listener) throws Exception {
    consumer.registerMessageListener(listener);
    consumer.start();
  }

  /** Each body with its number of retries. */
  private static List<String> attempts(List<MessageExt> messages) {
    return messages.stream().map(message -> Scene.text(message) + " " + message.getReconsumeTimes()).toList();
  }
}
