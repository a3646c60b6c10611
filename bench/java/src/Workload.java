import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Locale;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import org.HdrHistogram.ConcurrentHistogram;
import org.HdrHistogram.Histogram;

/** The same load for every client. A body starts with the time that its send was scheduled for. */
final class Workload {
  private static final long SECOND = 1_000_000_000;
  private static final long PATIENCE = 90 * SECOND;
  private static final long UNTIMED = 0;
  private static final Executor AFTER_A_FAILURE = CompletableFuture.delayedExecutor(10, TimeUnit.MILLISECONDS);
  private static final byte[] NOISE = new byte[1 << 20];

  static {
    new Random(1).nextBytes(NOISE);
  }

  final int batch;
  final boolean isFailover;
  private final String kind;
  private final int size;
  private final int inFlight;
  private final int rate;
  private final int backlog;
  private final long duration;
  private final boolean consumes;

  private final Histogram sendLatencies = new ConcurrentHistogram(PATIENCE * 2, 2);
  private final Histogram endToEndLatencies = new ConcurrentHistogram(PATIENCE * 2, 2);
  private final AtomicLong untimedReceived = new AtomicLong();
  private final AtomicLong received = new AtomicLong();
  private volatile long firstUntimedReceipt;
  private volatile long lastUntimedReceipt;
  private volatile long lastReceipt;
  private volatile long lastAnswer;
  private long sent;
  private long failed;
  private long longestPause;

  Workload(Map<String, String> settings) {
    kind = settings.get("kind");
    isFailover = kind.equals("failover");
    batch = Integer.parseInt(settings.get("batch"));
    size = Integer.parseInt(settings.get("size"));
    inFlight = Integer.parseInt(settings.get("in_flight"));
    rate = Integer.parseInt(settings.get("rate"));
    backlog = Integer.parseInt(settings.get("backlog"));
    duration = Long.parseLong(settings.get("seconds")) * SECOND;
    consumes = settings.get("consumes").equals("True");
  }

  /** Afterwards every connection is open, each of 8 queues has had a batch, and a consumer without a backlog has them. */
  void prepare(Client client) throws Exception {
    int untimed = Math.max(backlog, 800);
    var unanswered = new ArrayDeque<CompletableFuture<?>>();
    for (int count = 0; count < untimed || !unanswered.isEmpty(); count += 100) {
      if (count < untimed) {
        unanswered.add(client.sendBatch(body(UNTIMED, count), 100));
      }
      if (count >= untimed || unanswered.size() == 8) {
        unanswered.remove().get(60, TimeUnit.SECONDS);
      }
    }
    if (consumes && backlog == 0) {
      client.consume(kind.equals("ordered"), this::receive);
      await(untimedReceived, untimed);
    }
  }

  /** Gives the figures, as JSON. */
  String run(Client client) throws Exception {
    long started = System.nanoTime();
    lastAnswer = started;
    if (backlog > 0) {
      client.consume(false, this::receive);
    }
    // A slot has one send at a time, so it serves as a key.
    var slots = new ArrayBlockingQueue<Integer>(inFlight);
    for (int slot = 0; slot < inFlight; slot++) {
      slots.add(slot);
    }
    long first = System.nanoTime();
    for (long issued = 0; !isOver(started); issued += batch) {
      Integer slot = slots.poll(PATIENCE, TimeUnit.NANOSECONDS);
      long scheduled = rate == 0 ? System.nanoTime() : first + issued * SECOND / rate;
      while (scheduled > System.nanoTime()) {
        LockSupport.parkNanos(scheduled - System.nanoTime());
      }
      send(client, body(scheduled, issued), slot).whenComplete((answer, error) -> {
        record(scheduled, error);
        // A client that repeats at once would take the CPU from an election.
        Executor soon = error == null ? Runnable::run : AFTER_A_FAILURE;
        soon.execute(() -> slots.add(slot));
      });
    }
    for (int slot = 0; slot < inFlight && !isFailover; slot++) {
      slots.take();
    }
    await(received, consumes ? sent : 0);
    long end = consumes ? Math.max(lastReceipt, lastAnswer) : lastAnswer;
    Histogram latencies = consumes && backlog == 0 ? endToEndLatencies : sendLatencies;
    double perSecond = backlog > 0 ? 1e9 * backlog / (lastUntimedReceipt - firstUntimedReceipt) : 1e9 * sent / (end - started);
    return String.format(Locale.ROOT,
        "{\"messages\": %d, \"failed\": %d, \"rate\": %f, \"p50\": %f, \"p99\": %f, \"pause\": %f}",
        sent + backlog, failed, perSecond, latencies.getValueAtPercentile(50) / 1e6,
        latencies.getValueAtPercentile(99) / 1e6, longestPause / 1e6);
  }

  private boolean isOver(long started) {
    long now = System.nanoTime();
    if (now - started > duration + PATIENCE) {
      throw new IllegalStateException("the workload does not end");
    }
    return backlog > 0 ? untimedReceived.get() >= backlog : (isFailover ? lastAnswer : now) - started > duration;
  }

  private CompletableFuture<?> send(Client client, byte[] body, int slot) {
    try {
      return switch (kind) {
        case "ordered" -> client.sendKeyed(body, slot);
        case "transactional" -> client.sendInTransaction(body);
        default -> batch > 1 ? client.sendBatch(body, batch) : client.send(body);
      };
    } catch (Exception error) {
      return CompletableFuture.failedFuture(error);
    }
  }

  private synchronized void record(long scheduled, Throwable error) {
    long now = System.nanoTime();
    if (error != null) {
      if (failed == 0) {
        error.printStackTrace();
      }
      failed += batch;
      return;
    }
    sendLatencies.recordValue(now - scheduled);
    longestPause = Math.max(longestPause, now - lastAnswer);
    lastAnswer = now;
    sent += batch;
  }

  private void receive(byte[] body) {
    long now = System.nanoTime();
    long scheduled = ByteBuffer.wrap(body).getLong();
    if (scheduled == UNTIMED) {
      lastUntimedReceipt = now;
      if (untimedReceived.getAndIncrement() == 0) {
        firstUntimedReceipt = now;
      }
    } else {
      endToEndLatencies.recordValue(now - scheduled);
      lastReceipt = now;
      received.incrementAndGet();
    }
  }

  private byte[] body(long scheduled, long number) {
    int start = (int) (number * 8191 % (NOISE.length - size));
    return ByteBuffer.wrap(Arrays.copyOfRange(NOISE, start, start + size)).putLong(scheduled).array();
  }

  private static void await(AtomicLong count, long wanted) throws InterruptedException {
    long deadline = System.nanoTime() + PATIENCE;
    while (count.get() < wanted) {
      if (System.nanoTime() > deadline) {
        throw new IllegalStateException("only " + count + " of " + wanted + " messages came");
      }
      Thread.sleep(5);
    }
  }
}
