import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** Runs the scenarios that its arguments name, or all of them, and fails if any does. */
final class Scenarios {
  interface Scenario {
    void play(Scene scene) throws Exception;
  }

  private static final AtomicInteger FAILURES = new AtomicInteger();

  public static void main(String[] names) throws Exception {
    // The slow ones come first.
    Map<String, Scenario> all = new LinkedHashMap<>();
    all.put("transactions", Producing::transactions);
    all.put("retries", Consuming::retries);
    all.put("orderly", Consuming::orderly);
    all.put("orderly-dead-letter", Consuming::orderlyDeadLetter);
    all.put("trace", Producing::trace);
    all.put("delays", Producing::delays);
    all.put("lite-pull", Consuming::litePull);
    all.put("rebalance", Consuming::rebalance);
    all.put("sends", Producing::sends);
    all.put("compressed", Producing::compressed);
    all.put("request-reply", Producing::requestReply);
    all.put("auto-creation", Producing::autoCreation);
    all.put("repeated-send", Producing::repeatedSend);
    all.put("control-characters", Producing::controlCharacters);
    all.put("broadcast", Consuming::broadcast);
    all.put("filters", Consuming::filters);
    all.put("restart", Consuming::restart);
    all.put("lookup", Administering::lookup);
    all.put("more-queues", Administering::moreQueues);
    all.put("mqadmin", Administering::mqadmin);
    if (names.length > 0) {
      all.keySet().retainAll(List.of(names));
    }

    var admin = new DefaultMQAdminExt(Clients.SIGNER, 30_000);
    admin.setMqClientApiTimeout(30_000);
    new Clients().configure(admin, admin::shutdown).start();
    // A cold JVM that starts many clients at once runs into their timeouts.
    run("warm-up", admin, it -> Scene.expect(it.sendMany("m", 4), Scene.collect(it.pushConsumer())));
    var pool = Executors.newFixedThreadPool(7);
    all.forEach((name, scenario) -> pool.execute(() -> run(name, admin, scenario)));
    pool.shutdown();
    System.exit(pool.awaitTermination(10, TimeUnit.MINUTES) && FAILURES.get() == 0 ? 0 : 1);
  }

  private static void run(String name, DefaultMQAdminExt admin, Scenario scenario) {
    long started = System.currentTimeMillis();
    try (var scene = new Scene(name, admin)) {
      scenario.play(scene);
      System.err.printf("passed %s in %d ms%n", name, System.currentTimeMillis() - started);
    } catch (Exception | AssertionError | LinkageError error) {
      FAILURES.incrementAndGet();
      synchronized (System.err) {
        System.err.print("FAILED " + name + ": ");
        error.printStackTrace();
      }
    }
  }
}
