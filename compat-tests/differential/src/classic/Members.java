package classic;

import static java.nio.charset.StandardCharsets.UTF_8;

import frame.Scenario;
import frame.Scene;
import frame.Server;
import java.util.List;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** Several consumers in one group. */
@SuppressWarnings("deprecation")
final class Members {
  private static final int MEMBERS_CHANGED = 40;

  @Scenario
  static void rebalance(Scene scene) throws Exception {
    var first = scene.pushConsumer();
    scene.collect(first);
    Scene.await("every queue", () -> Reading.ownedQueues(first, scene.topic).size() == Scene.QUEUES);
    var notices = new AtomicInteger();
    var api = first.getDefaultMQPushConsumerImpl().getmQClientFactory().getMQClientAPIImpl();
    api.getRemotingClient().registerRPCHook(new RPCHook() {
      @Override
      public void doBeforeRequest(String address, RemotingCommand request) {
        notices.addAndGet(request.getCode() == MEMBERS_CHANGED ? 1 : 0);
      }

      @Override
      public void doAfterResponse(String address, RemotingCommand request, RemotingCommand response) {}
    });
    var second = scene.pushConsumer();
    scene.collect(second);
    Scene.await("a notice of the second", () -> notices.get() > 0);
    rebalanceNow(first);
    scene.see("its queues beside another", Reading.ownedQueues(first, scene.topic).size());
    notices.set(0);
    second.shutdown();
    Scene.await("a notice that it left", () -> notices.get() > 0);
    Scene.await("every queue again", () -> Reading.ownedQueues(first, scene.topic).size() == Scene.QUEUES);
  }

  @Scenario
  static void restart(Scene scene) throws Exception {
    for (String round : List.of("a", "b")) {
      scene.sendMany(round, 8);
      var consumer = scene.pushConsumer();
      scene.see(round, Scene.bodies(scene.drain(scene.collect(consumer))));
      consumer.shutdown();
    }
  }

  @Scenario
  static void broadcast(Scene scene) throws Exception {
    scene.sendMany("m", 8);
    var first = scene.collect(Reading.broadcaster(scene));
    var second = scene.collect(Reading.broadcaster(scene));
    scene.see("first", Scene.bodies(scene.drain(first)));
    scene.see("second", Scene.bodies(scene.drain(second)));
  }

  /** A consumer joins midway, and the first attempt at every tenth message fails. */
  @Scenario(slow = true)
  static void orderly(Scene scene) throws Exception {
    scene.sendMany("m", 20);
    var done = new CopyOnWriteArrayList<MessageExt>();
    MessageListenerOrderly listener = (messages, context) -> {
      if (Scene.text(messages.get(0)).endsWith("5") && messages.get(0).getReconsumeTimes() == 0) {
        return ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
      }
      done.addAll(messages);
      return ConsumeOrderlyStatus.SUCCESS;
    };
    Reading.startOrderly(scene.pushConsumer(), listener);
    var got = scene.drain(done);
    Reading.startOrderly(scene.pushConsumer(), listener);
    scene.sendMany("n", 20);
    got.addAll(scene.drain(done));
    scene.see("queue", got.stream().collect(
        Collectors.groupingBy(MessageExt::getQueueId, Collectors.mapping(Scene::text, Collectors.toList()))));
  }

  /** As in a rolling deploy that changes the filter. */
  @Scenario
  static void membersWithDifferentFilters(Scene scene) throws Exception {
    var members = new TreeMap<String, DefaultMQPushConsumer>();
    var got = new TreeMap<String, List<MessageExt>>();
    for (String tag : List.of("paid", "shipped")) {
      members.put(tag, scene.pushConsumer());
      members.get(tag).subscribe(scene.topic, tag + " || " + Scene.SENTINEL);
      got.put(tag, scene.collect(members.get(tag)));
    }
    members.values().forEach(Members::rebalanceNow);
    for (int queue = 0; queue < Scene.QUEUES; queue++) {
      for (String tag : List.of("paid", "shipped", Scene.SENTINEL)) {
        scene.send(new Message(scene.topic, tag, tag.getBytes(UTF_8)), queue);
      }
    }
    for (String tag : members.keySet()) {
      // Both members want a sentinel, so the other one may have consumed it for the group.
      Scene.await("its messages or their sentinels", () -> Reading.ownedQueues(members.get(tag), scene.topic).stream()
          .allMatch(queue -> queuesWith(tag, got.get(tag)).contains(queue)
              || queuesWith(Scene.SENTINEL, got.get(tag)).contains(queue)));
      scene.see("every " + tag + " message came", queuesWith(tag, got.get(tag)).size() == Scene.QUEUES);
    }
  }

  /** As in a rolling deploy that adds a topic. */
  @Scenario
  static void membersWithDifferentTopics(Scene scene) throws Exception {
    String added = scene.topic("added", Scene.QUEUES, "");
    var old = scene.pushConsumer();
    scene.collect(old);
    var deployed = scene.pushConsumer();
    deployed.subscribe(added, "*");
    var got = scene.collect(deployed);
    List.of(old, deployed).forEach(Members::rebalanceNow);
    if (scene.see("queues of the added topic that are read", Reading.ownedQueues(deployed, added).size()) == 4) {
      scene.drain(got, added, Scene.QUEUES);
    }
  }

  @Scenario
  static void topicMadeAnewUnderAConsumer(Scene scene) throws Exception {
    String topic = scene.topic("remade", 1, "");
    var got = scene.collect(scene.pushConsumer(topic, scene.group));
    scene.producer().send(batch(topic, "old", 9));
    scene.see("before", scene.drain(got, topic, 1).size());
    scene.admin().deleteTopicInBroker(Set.of(Server.BROKER), topic);
    Server.createTopic(topic, 1, "");
    scene.producer().send(batch(topic, "new", 30));
    scene.see("after", scene.drain(got, topic, 1).size());
  }

  /** One subscription's odd filter must not keep the others from being served. */
  @Scenario
  static void starAmongTags(Scene scene) throws Exception {
    String other = scene.topic("other", 1, "");
    for (String tag : List.of("paid", "shipped", "*")) {
      scene.send(new Message(scene.topic, tag, tag.getBytes(UTF_8)));
    }
    scene.send(new Message(other, "other".getBytes(UTF_8)));
    var consumer = scene.pushConsumer(other, scene.group);
    consumer.subscribe(scene.topic, "paid || * || " + Scene.SENTINEL);
    var got = scene.collect(consumer);
    Scene.find(got, "other");
    scene.see("got", Scene.bodies(scene.drain(got)));
  }

  @Scenario
  static void suspendAndUnsubscribe(Scene scene) throws Exception {
    String dropped = scene.topic("dropped", 1, "");
    var consumer = scene.pushConsumer();
    consumer.subscribe(dropped, "*");
    var got = scene.collect(consumer);
    scene.drain(got, dropped, 1);
    consumer.suspend();
    scene.sendMany("m", 4);
    consumer.resume();
    consumer.unsubscribe(dropped);
    consumer.updateCorePoolSize(1);
    scene.see("after the pause", Scene.bodies(scene.drain(got)));
    scene.attempt("queues", () -> consumer.fetchSubscribeMessageQueues(scene.topic));
    scene.attempt("queues of no topic", () -> consumer.fetchSubscribeMessageQueues(scene.topic + "-typo"));
  }

  @Scenario
  static void whereANewGroupStarts(Scene scene) throws Exception {
    scene.sendMany("early", 4);
    // The client's timestamp is a whole second.
    Thread.sleep(1100);
    String between = UtilAll.timeMillisToHumanString3(System.currentTimeMillis());
    scene.sendMany("late", 4);
    for (String from : List.of("FIRST_OFFSET", "LAST_OFFSET", "TIMESTAMP")) {
      var consumer = scene.pushConsumer(scene.topic, scene.group + from);
      consumer.setConsumeFromWhere(ConsumeFromWhere.valueOf("CONSUME_FROM_" + from));
      consumer.setConsumeTimestamp(between);
      var got = scene.collect(consumer);
      Scene.await("its queues", () -> Reading.ownedQueues(consumer, scene.topic).size() == Scene.QUEUES);
      scene.see(from, Scene.bodies(scene.drain(got)));
    }
  }

  private static void rebalanceNow(DefaultMQPushConsumer consumer) {
    consumer.getDefaultMQPushConsumerImpl().doRebalance();
  }

  private static Set<Integer> queuesWith(String tag, List<MessageExt> got) {
    return got.stream().filter(it -> tag.equals(it.getTags())).map(MessageExt::getQueueId).collect(Collectors.toSet());
  }

  private static List<Message> batch(String topic, String prefix, int count) {
    return IntStream.range(0, count).mapToObj(number -> new Message(topic, (prefix + number).getBytes(UTF_8))).toList();
  }
}
