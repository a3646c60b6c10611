package frame;

import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;

/** What an application saw, as lines of {@code key = value}. Each key is written once. */
public class Transcript {
  /** Something that returns nothing, and may throw. */
  public interface Action {
    void run() throws Exception;
  }

  private final String name;
  private final Relations relations = new Relations();
  private final Map<String, String> lines = new LinkedHashMap<>();

  Transcript(String name) {
    this.name = name;
    relations.mark(System.currentTimeMillis(), "the start");
    relations.alias(Server.BROKER, "the broker");
  }

  /** Writes the value, with all its getters and entries, and returns it. */
  public final synchronized <T> T see(String key, T value) {
    if (value instanceof Throwable error) {
      System.err.println(name + ": " + key + ": " + error.toString().lines().findFirst().orElse(""));
    }
    rewritten(key, value).forEach(this::write);
    return value;
  }

  /** Writes only the lines in which the value differs from the one that {@code model} is the key of. */
  public final synchronized void seeChanges(String key, Object value, String model) {
    var found = rewritten(key, value);
    for (String line : List.copyOf(lines.keySet())) {
      if (line.startsWith(model + ".")) {
        String own = key + line.substring(model.length());
        found.putIfAbsent(own, "<missing>");
        found.remove(own, lines.get(line));
      }
    }
    write(key, "<like " + model + ">");
    found.forEach(this::write);
  }

  /** Writes what the call returns or throws. Returns that result, or null if it threw. */
  public final <T> T attempt(String key, Callable<T> call) {
    T result;
    try {
      result = call.call();
    } catch (Exception error) {
      see(key, error);
      return null;
    }
    return see(key, result);
  }

  /** Writes {@code "ok"} or what the action throws, and returns whether it was ok. */
  public final boolean succeeds(String key, Action action) {
    return null != attempt(key, () -> {
      action.run();
      return "ok";
    });
  }

  /** Replaces a line that was written, whose value depends on what else the broker is doing. */
  public final synchronized void relate(String key, String relation) {
    lines.put(key, "<" + relation + ">");
  }

  /** The same, if there is such a line and its value is not null. */
  public final synchronized void relateIfText(String key, String relation) {
    if (!lines.getOrDefault(key, "null").equals("null")) {
      relate(key, relation);
    }
  }

  /** From now on this value is written as {@code <name>}, also inside a text. */
  public final synchronized <T> T alias(T value, String name) {
    relations.alias(value.toString(), name);
    return value;
  }

  /** Names this moment, and returns it. A time is written as the last moment that it follows. */
  public final long mark(String moment) throws InterruptedException {
    // No stamp may share its millisecond.
    Thread.sleep(3);
    long now = System.currentTimeMillis();
    mark(moment, now);
    Thread.sleep(3);
    return now;
  }

  /** Names another moment, such as a due time. */
  public final synchronized void mark(String moment, long unixMs) {
    relations.mark(unixMs, moment);
  }

  final synchronized List<String> lines() {
    return lines.entrySet().stream().map(line -> line.getKey() + " = " + line.getValue()).toList();
  }

  private Map<String, String> rewritten(String key, Object value) {
    var found = new LinkedHashMap<String, String>();
    Values.of(key, value).forEach((part, text) -> {
      String named = relations.named(part);
      found.put(named, relations.rewrite(named, text));
    });
    return found;
  }

  private void write(String key, String value) {
    if (key.contains(" = ") || lines.putIfAbsent(key, value) != null) {
      throw new IllegalArgumentException("a key is written once, and has no ' = ': " + key);
    }
  }
}
