import io.nats.client.Connection;
import io.nats.client.JetStream;
import io.nats.client.Options;
import io.nats.client.api.ConsumerConfiguration;
import io.nats.client.api.StorageType;
import io.nats.client.api.StreamConfiguration;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/** A JetStream stream in files. Each server's name is its index. */
final class Nats implements Client {
  private final String topic;
  private final int master;
  private final Connection connection;
  private final JetStream stream;
  private final boolean isImpatient;
  /** Its own, or receives would queue behind the bodies that are sent. */
  private Connection reader;

  Nats(Target target) throws Exception {
    topic = target.topic();
    Connection first = connect(target.addresses()[0]);
    var settings = StreamConfiguration.builder().name(topic).subjects(topic).storageType(StorageType.File).replicas(3);
    master = Integer.parseInt(first.jetStreamManagement().addStream(settings.build()).getClusterInfo().getLeader());
    first.close();
    connection = connect(target.addresses()[(master + (target.avoidsMaster() ? 1 : 0)) % 3]);
    stream = connection.jetStream();
    // Nothing answers a send that a dead leader had, so only a short timeout shows when it is replaced.
    isImpatient = target.avoidsMaster();
  }

  private static Connection connect(String address) throws Exception {
    return io.nats.client.Nats.connect(Options.builder().server(address).connectionTimeout(Duration.ofSeconds(20)).build());
  }

  @Override
  public CompletableFuture<?> send(byte[] body) {
    var answer = stream.publishAsync(topic, body);
    return isImpatient ? answer.orTimeout(200, TimeUnit.MILLISECONDS) : answer;
  }

  @Override
  public void consume(boolean isOrdered, Consumer<byte[]> handler) throws Exception {
    var settings = ConsumerConfiguration.builder().durable("readers").maxAckPending(10_000).build();
    reader = connect(connection.getConnectedUrl());
    reader.getStreamContext(topic).createOrUpdateConsumer(settings).consume(message -> {
      handler.accept(message.getData());
      message.ack();
    });
  }

  @Override
  public int master() {
    return master;
  }

  @Override
  public void close() throws Exception {
    connection.close();
    if (reader != null) {
      reader.close();
    }
  }
}
