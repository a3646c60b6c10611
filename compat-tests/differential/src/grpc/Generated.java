package grpc;

import static grpc.Clients.drain;
import static grpc.Clients.message;
import static grpc.Clients.text;

import apache.rocketmq.v2.FilterType;
import apache.rocketmq.v2.Message;
import frame.Scenario;
import frame.Scene;
import frame.Server;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.function.Supplier;
import java.util.stream.Stream;

/** Tags, keys, properties, sizes, names and filters from a seeded generator. */
final class Generated {
  /** What both servers take in any text of a message. */
  private static final List<String> PIECES = List.of(
      "a", "Z", "7", "-", "_", ".", ",", ";", "=", "*", "%", "#", "@", "'", "\"", "\\", "/", "<b>", "é", "订", "😀",
      "\u00a0", "\u3000", "\u2028", "null");
  private static final List<String> NAME_PIECES = List.of("a", "Z", "7", "-", "_", "|");
  private static final List<String> TAGS = List.of("paid", "Paid", "refund", "a b", "*", "已付");
  private static final List<String> VALUES = List.of("eu", "us", "EU", "5", "10", "-3", "2.5", "true", "it's");

  private final Random random;

  private Generated(long seed) {
    random = new Random(seed);
  }

  @Scenario(runs = "java5")
  static void generatedMessages(Scene scene) throws Exception {
    var generator = new Generated(1);
    var clients = new Clients(scene);
    String topic = clients.topic("MIXED");
    var producer = clients.producer(topic);
    int count = 40;
    for (int index = 0; index < count; index++) {
      int padding = generator.random.nextInt(1 << generator.random.nextInt(21));
      var message = message(topic, "m%02d".formatted(index) + " ".repeat(padding));
      if (generator.random.nextInt(4) > 0) {
        message.setTag(generator.word(PIECES, 6) + generator.pick(List.of("", " ", " x")));
      }
      if (generator.random.nextInt(4) == 0) {
        message.setMessageGroup(generator.word(PIECES, 6));
      }
      message.setKeys(generator.some(3, () -> generator.word(PIECES, 6)).toArray(String[]::new));
      for (String name : generator.some(3, () -> generator.word(PIECES, 4))) {
        message.addProperty(name, generator.word(PIECES, 1 << generator.random.nextInt(10)) + " ");
      }
      producer.send(message.build());
    }
    var got = drain(clients.consumer(topic), count);
    got.sort(Comparator.comparing(Clients::text));
    scene.see("arrived", Clients.texts(got));
    for (var message : got) {
      var seen = List.of(message.getTag(), message.getKeys(), message.getMessageGroup(), message.getBody());
      scene.see(text(message) + " tag, keys, group and body", seen);
      scene.see(text(message) + " properties", message.getProperties());
    }
  }

  @Scenario(runs = "java5")
  static void generatedNames(Scene scene) throws Exception {
    var generator = new Generated(2);
    var raw = Raw.consumer(scene, scene.group);
    for (int index = 0; index < 6; index++) {
      // The first topic and the second group have the longest names that are allowed.
      String topic = generator.name(scene.topic, index == 0 ? 127 : 40);
      String group = generator.name(scene.group, index == 1 ? 120 : 40);
      scene.alias(topic, "topic " + index);
      Server.createTopic(topic, 1, "+message.type=NORMAL");
      scene.see("send " + index, raw.send(Raw.message(topic, "body")).getStatus().getCodeValue());
      Message got = Replies.take(raw, topic, group, 1).get(0);
      scene.see("topic " + index, got.getTopic().getName());
      var acked = raw.ack(topic, group, got.getSystemProperties().getReceiptHandle());
      scene.see("ack " + index, acked.getStatus().getCodeValue());
    }
  }

  @Scenario(runs = "java5", slow = true)
  static void generatedFilters(Scene scene) throws Exception {
    var generator = new Generated(3);
    var filters = new ArrayList<Map.Entry<FilterType, String>>();
    for (String odd : List.of("", " ", "*", " * ", "||", "paid ||", "paid || *", "paid | refund", "paid||refund")) {
      filters.add(Map.entry(FilterType.TAG, odd));
    }
    for (String odd : List.of("", "amount >", "amount != 5", "region LIKE 'e%'", "region > 'a'", "TRUE", "region")) {
      filters.add(Map.entry(FilterType.SQL, odd));
    }
    filters.add(Map.entry(FilterType.TAG, "other || ".repeat(3000) + "paid"));
    filters.add(Map.entry(FilterType.SQL, "region IN (" + "'other', ".repeat(3000) + "'eu')"));
    for (int index = 0; index < 6; index++) {
      filters.add(Map.entry(FilterType.TAG, generator.pick(TAGS) + " || " + generator.pick(TAGS)));
    }
    for (int index = 0; index < 24; index++) {
      filters.add(Map.entry(FilterType.SQL, generator.condition(2)));
    }

    String topic = new Clients(scene).topic("NORMAL");
    var raw = Raw.consumer(scene, scene.group);
    int count = 24;
    for (int index = 0; index < count; index++) {
      var message = Raw.message(topic, "%02d".formatted(index));
      generator.some(1, () -> generator.pick(TAGS)).forEach(message.getSystemPropertiesBuilder()::setTag);
      for (String name : List.of("region", "amount")) {
        generator.some(3, () -> generator.pick(VALUES)).forEach(value -> message.putUserProperties(name, value));
      }
      raw.send(message);
    }
    Raw.awaitQueued(scene, topic, count);

    // Each ends with an empty poll, so they run side by side.
    var reads = new ArrayList<Callable<String>>();
    for (var filter : filters) {
      String group = scene.group + "-" + reads.size();
      reads.add(() -> read(raw, topic, group, filter.getKey(), filter.getValue()));
    }
    var threads = Executors.newCachedThreadPool();
    var outcomes = threads.invokeAll(reads);
    threads.shutdown();
    for (int index = 0; index < filters.size(); index++) {
      scene.see("filter " + index, List.of(filters.get(index).getKey(), filters.get(index).getValue()));
      scene.see("filter " + index + " gives", outcomes.get(index).get());
    }
  }

  /** The messages that pass, and the status that ends them. */
  private static String read(Raw raw, String topic, String group, FilterType type, String filter) throws Exception {
    var poll = Raw.poll(topic, group);
    poll.getFilterExpressionBuilder().setType(type).setExpression(filter);
    var passed = new ArrayList<String>();
    while (true) {
      var frames = raw.receive(poll);
      if (!passed.addAll(Raw.messages(frames).stream().map(it -> it.getBody().toStringUtf8()).toList())) {
        return String.join(" ", passed.stream().sorted().toList()) + " " + Raw.codes(frames);
      }
    }
  }

  private String condition(int depth) {
    if (depth > 0 && random.nextInt(3) > 0) {
      String both = condition(depth - 1) + pick(List.of(" AND ", " OR ", " or ")) + condition(depth - 1);
      return pick(List.of("", "", "NOT ")) + "(" + both + ")";
    }
    String name = pick(List.of("region", "amount", "TAGS", "missing"));
    String text = "'" + pick(name.equals("TAGS") ? TAGS : VALUES).replace("'", "''") + "'";
    String number = pick(List.of("5", "-3", "2.5", "7"));
    return name + " " + pick(List.of(
        "= " + text, "<> " + text, "IS NULL", "IS NOT NULL", "IN (" + text + ", 'eu')", "NOT IN (" + text + ")",
        "> " + number, "<= " + number, "= " + number, "BETWEEN -3 AND " + number, "= TRUE", "STARTSWITH " + text));
  }

  private String name(String prefix, int length) {
    // The prefix's length varies, and must not change what is drawn.
    var name = new StringBuilder(prefix);
    Stream.generate(() -> pick(NAME_PIECES)).limit(length).forEach(name::append);
    return name.substring(0, length);
  }

  /** It starts with a letter, since the client refuses a blank one. */
  private String word(List<String> pieces, int maxPieces) {
    return "w" + String.join("", some(maxPieces, () -> pick(pieces)));
  }

  private List<String> some(int max, Supplier<String> maker) {
    return Stream.generate(maker).limit(random.nextInt(max + 1)).toList();
  }

  private String pick(List<String> choices) {
    return choices.get(random.nextInt(choices.size()));
  }
}
