import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** RocketMQ's classic client, for Gimbal too. The addresses are name servers: a master's, then a slave's. */
final class Classic implements Client, TransactionListener {
  private final String topic;
  private final TransactionMQProducer producer;
  private final DefaultMQPushConsumer consumer;
  /** A transaction blocks its thread. */
  private final ExecutorService threads = Executors.newCachedThreadPool();

  @SuppressWarnings("deprecation")
  Classic(Target target) throws Exception {
    topic = target.topic();
    producer = new TransactionMQProducer(topic + "-writers");
    producer.setNamesrvAddr(target.addresses()[target.avoidsMaster() ? 1 : 0]);
    producer.setTransactionListener(this);
    // With the default, a failover would take up to 30 s more.
    producer.setPollNameServerInterval(1000);
    if (!target.avoidsMaster()) {
      producer.setSendMsgTimeout(20_000);
    }
    // The bodies are random.
    producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
    producer.start();
    producer.createTopic("TBW102", topic, 8, Map.of());
    Thread.sleep(300);
    consumer = new DefaultMQPushConsumer(topic + "-readers");
    consumer.setNamesrvAddr(producer.getNamesrvAddr());
  }

  @Override
  public CompletableFuture<?> send(byte[] body) throws Exception {
    var answer = new Answer();
    producer.send(new Message(topic, body), answer);
    return answer;
  }

  @Override
  public CompletableFuture<?> sendBatch(byte[] body, int count) throws Exception {
    var answer = new Answer();
    int fitting = Math.min(count, (3 << 20) / body.length);
    producer.send(Stream.generate(() -> new Message(topic, body)).limit(fitting).toList(), answer);
    return fitting == count ? answer : CompletableFuture.allOf(answer, sendBatch(body, count - fitting));
  }

  @Override
  public CompletableFuture<?> sendKeyed(byte[] body, int key) throws Exception {
    var answer = new Answer();
    producer.send(new Message(topic, body), (queues, message, unused) -> queues.get(key % queues.size()), null, answer);
    return answer;
  }

  @Override
  public CompletableFuture<?> sendInTransaction(byte[] body) {
    var answer = new Answer();
    threads.execute(() -> {
      try {
        answer.onSuccess(producer.sendMessageInTransaction(new Message(topic, body), null));
      } catch (Exception error) {
        answer.onException(error);
      }
    });
    return answer;
  }

  @Override
  public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
    return LocalTransactionState.COMMIT_MESSAGE;
  }

  @Override
  public LocalTransactionState checkLocalTransaction(MessageExt message) {
    return LocalTransactionState.COMMIT_MESSAGE;
  }

  @Override
  public void consume(boolean isOrdered, Consumer<byte[]> handler) throws Exception {
    Consumer<List<MessageExt>> handle = messages -> messages.forEach(it -> handler.accept(it.getBody()));
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.setConsumeMessageBatchMaxSize(32);
    consumer.subscribe(topic, "*");
    if (isOrdered) {
      consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
        handle.accept(messages);
        return ConsumeOrderlyStatus.SUCCESS;
      });
    } else {
      consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
        handle.accept(messages);
        return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
      });
    }
    consumer.start();
  }

  @Override
  public void close() {
    consumer.shutdown();
    producer.shutdown();
    threads.shutdown();
  }

  private static final class Answer extends CompletableFuture<Void> implements SendCallback {
    @Override
    public void onSuccess(SendResult result) {
      if (result.getSendStatus() == SendStatus.SEND_OK) {
        complete(null);
      } else {
        onException(new IllegalStateException(result.toString()));
      }
    }

    @Override
    public void onException(Throwable error) {
      completeExceptionally(error);
    }
  }
}
