import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.tools.command.MQAdminStartup;

final class Administering {
  static void lookup(Scene scene) throws Exception {
    scene.producer.send(scene.message("before"), Clients::byKey, 1);
    Thread.sleep(20);
    long between = System.currentTimeMillis();
    Message message = scene.message("wanted");
    message.setKeys(List.of("order-1", "user-7"));
    SendResult sent = scene.producer.send(message, Clients::byKey, 1);
    var admin = scene.admin;
    // RocketMQ indexes a moment later.
    Scene.await("the key", () -> Scene.failure(() -> byKey(scene, "user-7")) == null);
    Scene.same(List.of("wanted"), byKey(scene, "user-7"));
    Scene.check(Scene.failure(() -> byKey(scene, "user-8")) != null, "a wrong key was found");
    for (String id : List.of(sent.getOffsetMsgId(), sent.getMsgId())) {
      Scene.same("wanted", Clients.text(admin.viewMessage(scene.topic, id)));
    }
    var queue = sent.getMessageQueue();
    Scene.same(
        List.of(0L, 1L, 2L),
        List.of(admin.minOffset(queue), admin.searchOffset(queue, between), admin.maxOffset(queue)));
    Scene.check(admin.earliestMsgStoreTime(queue) < between, "the earliest time is too late");
  }

  private static List<String> byKey(Scene scene, String key) throws Exception {
    return Scene.bodies(scene.admin.queryMessage(scene.topic, key, 32, 0, Long.MAX_VALUE).getMessageList());
  }

  static void moreQueues(Scene scene) throws Exception {
    var broker = scene.admin.examineBrokerClusterInfo().getBrokerAddrTable().values().iterator().next();
    var error = Scene.failure(() -> {
      scene.admin.createAndUpdateTopicConfig(broker.selectBrokerAddr(), new TopicConfig(scene.topic, 8, 8, 6));
      return null;
    });
    Scene.same(Scene.differs(true, false), error != null);
  }

  static void mqadmin(Scene scene) throws Exception {
    String topic = scene.topic;
    String group = scene.group;
    prints("updateTopic -c DefaultCluster -r 2 -w 2 -t " + topic + "-made", "success");
    scene.awaitRoute(topic + "-made");
    prints("topicList", topic + "-made");
    prints("topicRoute -t " + topic + "-made", "\"readQueueNums\":\\s*2");
    prints("clusterList", "DefaultCluster +\\S+ +0 +127.0.0.1:");
    prints("updateSubGroup -c DefaultCluster -r 3 -g " + group, "success");

    Message message = scene.message("m");
    message.setKeys("order-1");
    String id = scene.producer.send(message, Clients::byKey, 2).getMsgId();
    var consumer = scene.pushConsumer();
    Scene.expect(List.of("m"), Scene.collect(consumer));
    prints("topicStatus -t " + topic, "(?m)^\\S+ +2 +0 +1 +20");
    prints("queryMsgByKey -k order-1 -t " + topic, id + " +2 +0");
    prints("queryMsgByUniqueKey -i " + id + " -t " + topic, "Keys: +\\[order-1]");
    consumer.shutdown();
    scene.producer.send(scene.message("n"), Clients::byKey, 2);
    prints("consumerProgress -g " + group, topic + " +\\S+ +2 +2 +1 +1");

    var got = Scene.collect(scene.pushConsumer());
    Scene.expect(List.of("n"), got);
    prints("consumerProgress", group.substring(0, Math.min(group.length(), 30)) + ".* PUSH +CLUSTERING");
    prints("resetOffsetByTime -s 1 -f true -g " + group + " -t " + topic, "(?m)\\b2\\b.*\\b0\\b");
    Scene.expect(List.of("m", "n", "n"), got);
  }

  /** The tool's own main method, which reports errors only by printing them. */
  private static void prints(String command, String pattern) {
    var printed = new ByteArrayOutputStream();
    System.setOut(new PrintStream(printed, true, UTF_8));
    var words = Stream.concat(Stream.of(command.split(" ")), Stream.of("-n", Clients.ADDRESS));
    MQAdminStartup.main0(words.toArray(String[]::new), Clients.SIGNER);
    String output = printed.toString(UTF_8);
    Scene.check(Pattern.compile(pattern).matcher(output).find(), command + " printed:\n" + output);
  }
}
