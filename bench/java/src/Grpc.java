import java.io.IOException;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.PushConsumer;
import org.apache.rocketmq.client.apis.producer.Producer;

/** RocketMQ's gRPC client, for Gimbal too. The addresses are a name server and the endpoint. */
final class Grpc implements Client {
  private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();

  private final String topic;
  private final ClientConfiguration configuration;
  private final Producer producer;
  private PushConsumer consumer;

  Grpc(Target target) throws Exception {
    topic = target.topic();
    // It makes the topic.
    new Classic(target).close();
    configuration = ClientConfiguration.newBuilder().setEndpoints(target.addresses()[1]).enableSsl(false)
        .setRequestTimeout(Duration.ofSeconds(20)).build();
    producer = PROVIDER.newProducerBuilder().setClientConfiguration(configuration).setTopics(topic).build();
  }

  @Override
  public CompletableFuture<?> send(byte[] body) {
    return producer.sendAsync(PROVIDER.newMessageBuilder().setTopic(topic).setBody(body).build());
  }

  @Override
  public void consume(boolean isOrdered, Consumer<byte[]> handler) throws Exception {
    consumer = PROVIDER.newPushConsumerBuilder().setClientConfiguration(configuration)
        .setConsumerGroup(topic + "-readers")
        .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL))
        .setMessageListener(message -> {
          byte[] body = new byte[message.getBody().remaining()];
          message.getBody().get(body);
          handler.accept(body);
          return ConsumeResult.SUCCESS;
        }).build();
  }

  @Override
  public void close() throws Exception {
    producer.close();
    if (consumer != null) {
      // It waits out its long polls.
      new Thread(() -> {
        try {
          consumer.close();
        } catch (IOException error) {
          error.printStackTrace();
        }
      }).start();
    }
  }
}
