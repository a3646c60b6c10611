package frame;

import java.util.Comparator;
import java.util.HashMap;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.MatchResult;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Rewrites the values that change from run to run as their relations to what came before. */
final class Relations {
  private static final Pattern ID = Pattern.compile("\\b[0-9A-F]{32,56}\\b");
  private static final Pattern UUID = Pattern.compile("\\b\\p{XDigit}{8}(-\\p{XDigit}{4}){3}-\\p{XDigit}{12}\\b");
  private static final Pattern ADDRESS = Pattern.compile("\\b127(\\.\\d+){3}:\\d+\\b");
  private static final Pattern UNIX_MS = Pattern.compile("\\b\\d{13}\\b");
  private static final Pattern STAMP = Pattern.compile("getStoreTimestamp|TIMER_DEQUEUE_MS|CONSUME_START_TIME");

  /** The longest first, since one name may contain another. */
  private final Map<String, String> aliases =
      new TreeMap<>(Comparator.comparing(String::length).reversed().thenComparing(Comparator.naturalOrder()));
  /** The key under which each id was first written. */
  private final Map<String, String> ids = new HashMap<>();
  private final TreeMap<Long, String> moments = new TreeMap<>();

  void alias(String value, String name) {
    aliases.put(value, "<" + name + ">");
  }

  void mark(long unixMs, String name) {
    moments.put(unixMs, name);
  }

  String named(String text) {
    for (var alias : aliases.entrySet()) {
      text = text.replace(alias.getKey(), alias.getValue());
    }
    return text;
  }

  String rewrite(String key, String value) {
    // A stamp equals a named time only by chance.
    String text = STAMP.matcher(key).find() ? value : named(value);
    text = ID.matcher(text).replaceAll(id -> id(key, id));
    text = UUID.matcher(text).replaceAll(id -> id(key, id));
    text = ADDRESS.matcher(text).replaceAll("<a client's address>");
    return UNIX_MS.matcher(text).replaceAll(time -> Matcher.quoteReplacement(time(Long.parseLong(time.group()))));
  }

  private String id(String key, MatchResult id) {
    String first = ids.putIfAbsent(id.group(), key);
    return Matcher.quoteReplacement(first == null ? "<a new id>" : "<the id in " + first + ">");
  }

  private String time(long unixMs) {
    var before = moments.floorEntry(unixMs);
    if (before == null) {
      return "<before the start>";
    }
    return unixMs > System.currentTimeMillis() ? "<in the future>" : "<after " + before.getValue() + ">";
  }
}
