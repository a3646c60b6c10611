import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** One partition: one log with one leader, as in the other systems. */
final class Kafka implements Client {
  private final String servers;
  private final String topic;
  private final KafkaProducer<byte[], byte[]> producer;
  private volatile boolean isClosed;

  Kafka(Target target) throws Exception {
    servers = String.join(",", target.addresses());
    topic = target.topic();
    try (var admin = Admin.create(Map.of("bootstrap.servers", servers))) {
      admin.createTopics(List.of(new NewTopic(topic, 1, (short) 3))).all().get();
    }
    Map<String, Object> settings = Map.of(
        "bootstrap.servers", servers, "acks", "all",
        "batch.size", 256 << 10, "linger.ms", target.isBatched() ? 5 : 0);
    producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
  }

  @Override
  public CompletableFuture<?> send(byte[] body) {
    var answer = new CompletableFuture<Void>();
    producer.send(new ProducerRecord<>(topic, body), (place, error) -> {
      if (error == null) {
        answer.complete(null);
      } else {
        answer.completeExceptionally(error);
      }
    });
    return answer;
  }

  @Override
  public void consume(boolean isOrdered, Consumer<byte[]> handler) {
    Map<String, Object> settings = Map.of("bootstrap.servers", servers, "group.id", topic, "auto.offset.reset", "earliest");
    new Thread(() -> {
      try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
        consumer.subscribe(List.of(topic));
        while (!isClosed) {
          consumer.poll(Duration.ofMillis(100)).forEach(record -> handler.accept(record.value()));
        }
      }
    }).start();
  }

  @Override
  public int master() {
    return producer.partitionsFor(topic).get(0).leader().id();
  }

  @Override
  public void close() {
    isClosed = true;
    producer.close(Duration.ZERO);
  }
}
