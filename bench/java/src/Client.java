import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/** One system's official client, on a new topic with three replicas. */
interface Client {
  /** Where a workload sends, and which node it should use where it has the choice. */
  record Target(String[] addresses, String topic, boolean isBatched, boolean avoidsMaster) {}

  /** Completes when the system has acknowledged it. */
  CompletableFuture<?> send(byte[] body) throws Exception;

  /** A client without a batch call packs what is in flight by itself. */
  default CompletableFuture<?> sendBatch(byte[] body, int count) throws Exception {
    var sent = new CompletableFuture<?>[count];
    for (int index = 0; index < count; index++) {
      sent[index] = send(body);
    }
    return CompletableFuture.allOf(sent);
  }

  /** A single log keeps every key's order anyway. */
  default CompletableFuture<?> sendKeyed(byte[] body, int key) throws Exception {
    return send(body);
  }

  default CompletableFuture<?> sendInTransaction(byte[] body) throws Exception {
    throw new UnsupportedOperationException("it has no half messages");
  }

  /** Reads the topic from its start, and acknowledges. */
  void consume(boolean isOrdered, Consumer<byte[]> handler) throws Exception;

  /** The index of the address that leads the topic, or -1 if the client cannot tell. */
  default int master() throws Exception {
    return -1;
  }

  void close() throws Exception;
}
