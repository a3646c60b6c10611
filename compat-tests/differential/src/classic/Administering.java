package classic;

import static java.nio.charset.StandardCharsets.UTF_8;

import frame.Scenario;
import frame.Scene;
import frame.Server;
import java.util.List;
import java.util.TreeMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** The commands of mqadmin. */
@SuppressWarnings("deprecation")
final class Administering {
  private static final String CLUSTER = " -c DefaultCluster";

  @Scenario
  static void mqadminTopics(Scene scene) throws Exception {
    String made = scene.topic + "-made";
    Mqadmin.see(scene, "create", "updateTopic -r 2 -w 2 -t " + made + CLUSTER);
    Server.awaitRoute(made);
    scene.see("list", Mqadmin.run("topicList").stream().filter(line -> line.startsWith(scene.topic)).sorted().toList());
    Mqadmin.see(scene, "route", "topicRoute -t " + made);
    scene.send(new Message(made, "m".getBytes(UTF_8)), 1);
    Reading.awaitEnd(scene, Scene.queue(made, 1), 1);
    Mqadmin.see(scene, "status", "topicStatus -t " + made);
    scene.see("the same again", Mqadmin.outcome("updateTopic -r 2 -w 2 -t " + made + CLUSTER));
    Mqadmin.see(scene, "delete", "deleteTopic -t " + made + CLUSTER);
    scene.see("has a route", Server.hasRoute(made));
  }

  @Scenario
  static void mqadminLooksAtATypo(Scene scene) throws Exception {
    String typo = scene.topic + "-typo";
    for (String command : List.of("topicStatus -t ", "topicRoute -t ", "queryMsgByKey -k k -t ", "consumerProgress -g ",
        "consumerConnection -g ", "resetOffsetByTime -s now -t " + scene.topic + " -g ")) {
      scene.see(command.strip(), Mqadmin.outcome(command + typo));
    }
    scene.see("made", Mqadmin.run("topicList").stream().filter(line -> line.contains(typo)).toList());
  }

  @Scenario
  static void mqadminChangesATopic(Scene scene) throws Exception {
    for (String change : List.of("-r 8 -w 8", "-r 8 -w 4", "-r 4 -w 4 -p 4", "-r 4 -w 4 -u true", "-r 4 -w 4 -s true")) {
      scene.see(change, Mqadmin.outcome("updateTopic " + change + " -t " + scene.topic + CLUSTER));
    }
    scene.see("2000 queues", Mqadmin.outcome("updateTopic -r 2000 -w 2000 -t " + scene.topic + "-wide" + CLUSTER));
    scene.see("ordered", Mqadmin.outcome("updateTopic -o true -t " + scene.topic + "-ordered" + CLUSTER));
  }

  @Scenario(runs = "java5")
  static void mqadminTopicAttributes(Scene scene) throws Exception {
    int number = 0;
    for (String attribute : List.of("+cleanup.policy=COMPACTION", "+cleanup.policy=DELETE", "+queue.type=SimpleCQ",
        "+queue.type=BatchCQ", "+message.type=FIFO", "+message.type=OTHER", "+reserve.time=24", "+colour=red")) {
      scene.see(attribute, Mqadmin.outcome("updateTopic -a " + attribute + " -t " + scene.topic + "-" + number++ + CLUSTER));
    }
  }

  @Scenario
  static void mqadminChangesAGroup(Scene scene) throws Exception {
    int number = 0;
    for (String change : List.of("-r 3", "-r 0", "-r 100000", "-s false", "-d true", "-d false", "-m true", "-m false",
        "-q 1", "-q 2", "-i 1", "-w 0", "-a false")) {
      scene.see(change, Mqadmin.outcome("updateSubGroup " + change + " -g " + scene.group + "-" + number++ + CLUSTER));
    }
    scene.see("delete, and keep the offsets", Mqadmin.outcome("deleteSubGroup -g " + scene.group + "-1" + CLUSTER));
    Mqadmin.see(scene, "delete", "deleteSubGroup -r true -g " + scene.group + "-0" + CLUSTER);
  }

  /** RocketMQ has the policy only for gRPC consumers. */
  @Scenario(runs = "java5", slow = true)
  static void mqadminRetryPolicy(Scene scene) throws Exception {
    String update = "updateSubGroup -g " + scene.group + CLUSTER + " -p ";
    scene.see("exponential", Mqadmin.outcome(
        update + "{'type':'EXPONENTIAL','exponentialRetryPolicy':{'initial':1000,'max':60000,'multiplier':2}}"));
    scene.see("customized", Mqadmin.outcome(update + "{'type':'CUSTOMIZED','customizedRetryPolicy':{'next':[100,100,100]}}"));
    scene.send(scene.message("m"));
    var calls = new CopyOnWriteArrayList<MessageExt>();
    var consumer = scene.pushConsumer();
    consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
      calls.addAll(messages);
      return calls.size() == 1 ? ConsumeConcurrentlyStatus.RECONSUME_LATER : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    });
    consumer.start();
    Scene.await("the retry", () -> calls.size() == 2);
    long failed = Long.parseLong(calls.get(0).getProperty("CONSUME_START_TIME"));
    scene.see("the retry waited 10 s", calls.get(1).getStoreTimestamp() - failed >= 10_000);
  }

  @Scenario
  static void mqadminFindsAMessage(Scene scene) throws Exception {
    var sent = scene.send(new Message(scene.topic, "paid", "order-1", "m".getBytes(UTF_8)), 2);
    scene.see("ids", List.of(sent.getMsgId(), sent.getOffsetMsgId()));
    scene.alias(Long.parseLong(sent.getOffsetMsgId().substring(16), 16), "its position");
    Looking.awaitKey(scene, "order-1");
    Mqadmin.see(scene, "by key", "queryMsgByKey -k order-1 -t " + scene.topic);
    // The properties are in no order, and the scenario lookup has them.
    var lines = Mqadmin.run("queryMsgByUniqueKey -i " + sent.getMsgId() + " -t " + scene.topic);
    scene.see("by id", lines.stream().filter(line -> !line.startsWith("Properties")).toList());
  }

  @Scenario
  static void mqadminShowsAGroup(Scene scene) throws Exception {
    scene.sendMany("m", 6);
    Resetting.consumeAndStop(scene, scene.group);
    scene.send(scene.message("unread"), 3);
    Reading.awaitEnd(scene, scene.queue(3), 3);
    // Whether it had taken its retry queue yet is a matter of time.
    var progress = Mqadmin.run("consumerProgress -g " + scene.group);
    scene.see("progress", progress.stream().filter(line -> !line.startsWith("%RETRY%")).toList());
    var consumer = scene.pushConsumer();
    scene.drain(scene.collect(consumer));
    scene.alias(consumer.buildMQClientId(), "its id");
    var connection = scene.admin().examineConsumerConnectionInfo(scene.group);
    scene.see("connections", connection.getConnectionSet());
    scene.see("kind", List.of(connection.getConsumeType(), connection.getMessageModel(), connection.getConsumeFromWhere()));
    new TreeMap<>(connection.getSubscriptionTable()).forEach((topic, subscription) -> scene.see(topic, subscription.getSubString()));
    scene.attempt("readers", () -> scene.admin().queryTopicConsumeByWho(scene.topic).getGroupList());
  }

  /** On RocketMQ 5, the older tool's command fails. */
  @Scenario(runs = "java5")
  static void mqadminClusterList(Scene scene) throws Exception {
    var columns = Mqadmin.run("clusterList").get(1).split(" ");
    scene.see("broker", List.of(columns).subList(0, 4));
    scene.see("has a rate", Character.isDigit(columns[5].charAt(0)));
  }

  /** It stands for all that Gimbal leaves to its own tools. */
  @Scenario
  static void mqadminBeyondTopicsAndGroups(Scene scene) throws Exception {
    scene.succeeds("broker's settings", () -> scene.admin().getBrokerConfig(Server.BROKER));
  }
}
