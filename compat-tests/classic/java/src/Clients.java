import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.RPCHook;

/** Makes clients that each stand for a process of their own. */
final class Clients {
  static final String ADDRESS = System.getenv("ADDRESS");
  static final RPCHook SIGNER = signer(System.getenv("ACCESS_KEY"), System.getenv("SECRET"));
  private static final AtomicInteger INSTANCES = new AtomicInteger();

  <T extends ClientConfig> T configure(T client) {
    client.setNamesrvAddr(ADDRESS);
    client.setInstanceName(ProcessHandle.current().pid() + "-" + INSTANCES.incrementAndGet());
    return client;
  }

  DefaultMQProducer producer(String group) throws MQClientException {
    var producer = new DefaultMQProducer(group, SIGNER);
    configure(producer).start();
    return producer;
  }

  /** Not started yet. */
  DefaultMQPushConsumer pushConsumer(String topic, String group) throws MQClientException {
    var consumer = new DefaultMQPushConsumer(group, SIGNER, new AllocateMessageQueueAveragely());
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.setAwaitTerminationMillisWhenShutdown(10_000);
    consumer.subscribe(topic, "*");
    return configure(consumer);
  }

  /** Not started yet. */
  DefaultLitePullConsumer litePullConsumer(String group) {
    var consumer = new DefaultLitePullConsumer(group, SIGNER);
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    return configure(consumer);
  }

  static MessageQueue byKey(List<MessageQueue> queues, Message message, Object key) {
    return queues.get(Math.floorMod(key.hashCode(), queues.size()));
  }

  static String text(Message message) {
    return new String(message.getBody(), UTF_8);
  }

  private static RPCHook signer(String key, String secret) {
    return key == null ? null : new AclClientRPCHook(new SessionCredentials(key, secret));
  }
}
