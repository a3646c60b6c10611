package classic;

import static java.nio.charset.StandardCharsets.UTF_8;

import frame.Scenario;
import frame.Scene;
import org.apache.rocketmq.common.message.Message;

final class Sending {
  @Scenario
  static void fullMessage(Scene scene) throws Exception {
    var full = new Message(scene.topic, "paid", "order-1 用户-7", 42, "订单".getBytes(UTF_8), true);
    full.putUserProperty("region", "süd");
    scene.producer();
    scene.mark("the send began");
    scene.see("sent", scene.send(full, 2));
    scene.mark("the send ended");
    scene.see("got", scene.drain(scene.collect(scene.pushConsumer())));
  }
}
