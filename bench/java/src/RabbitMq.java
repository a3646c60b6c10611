import com.rabbitmq.client.Address;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.MessageProperties;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.function.Consumer;

/** A quorum queue with publisher confirms. The node that declares it leads it. */
final class RabbitMq implements Client {
  private final String queue;
  private final String address;
  private final Connection publishing;
  private final Channel channel;
  private final ConcurrentSkipListMap<Long, CompletableFuture<Void>> unconfirmed = new ConcurrentSkipListMap<>();
  private Connection consuming;

  RabbitMq(Target target) throws Exception {
    queue = target.topic();
    try (Connection first = connect(target.addresses()[0])) {
      first.createChannel().queueDeclare(queue, true, false, false, Map.of("x-queue-type", "quorum"));
    }
    address = target.addresses()[target.avoidsMaster() ? 1 : 0];
    publishing = connect(address);
    channel = publishing.createChannel();
    channel.confirmSelect();
    channel.addConfirmListener(
        (last, isRange) -> settle(last, isRange, answer -> answer.complete(null)),
        (last, isRange) -> settle(last, isRange, answer -> answer.cancel(false)));
  }

  private static Connection connect(String address) throws Exception {
    return new ConnectionFactory().newConnection(Address.parseAddresses(address));
  }

  private void settle(long last, boolean isRange, Consumer<CompletableFuture<Void>> outcome) {
    var settled = unconfirmed.subMap(isRange ? 0 : last, true, last, true);
    settled.values().forEach(outcome);
    settled.clear();
  }

  @Override
  public CompletableFuture<?> send(byte[] body) throws Exception {
    var answer = new CompletableFuture<Void>();
    unconfirmed.put(channel.getNextPublishSeqNo(), answer);
    channel.basicPublish("", queue, MessageProperties.MINIMAL_PERSISTENT_BASIC, body);
    return answer;
  }

  @Override
  public void consume(boolean isOrdered, Consumer<byte[]> handler) throws Exception {
    consuming = connect(address);
    Channel reader = consuming.createChannel();
    reader.basicQos(1000);
    reader.basicConsume(queue, false, (tag, delivery) -> {
      handler.accept(delivery.getBody());
      if (delivery.getEnvelope().getDeliveryTag() % 100 == 0) {
        reader.basicAck(delivery.getEnvelope().getDeliveryTag(), true);
      }
    }, tag -> {});
  }

  @Override
  public int master() {
    return 0;
  }

  @Override
  public void close() throws Exception {
    publishing.abort(1000);
    if (consuming != null) {
      consuming.abort(1000);
    }
  }
}
