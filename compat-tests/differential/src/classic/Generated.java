package classic;

import static java.nio.charset.StandardCharsets.UTF_8;

import frame.Scenario;
import frame.Scene;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Random;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.BiConsumer;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;

/** Seeded inputs, beside chosen ones that lie at an edge. */
@SuppressWarnings("deprecation")
final class Generated {
  private static final List<String> PIECES = List.of("a", "b", "Z", "7", "-", "_", ".", "%", "|", "*", "#", "=", ",", "'",
      "\"", "\\", "<", " ", "  ", "\t", "\n", "\u0007", "\u007f", "\u00a0", "\u3000", "\ufeff", "é", "订", "😀");

  @Scenario
  static void generatedTags(Scene scene) throws Exception {
    var tags = texts(1, 30, "refund|eu", " ", "a||b", " a", "a", "*", "t".repeat(20_000), "a\u0001b", "Aa", "BB", "\u00a0a");
    var got = sendEach(scene, tags, Message::setTags);
    got.forEach((number, message) -> scene.see(number + " got", message.getTags()));
    var consumer = Reading.pullConsumer(scene, scene.group + "-pull");
    for (int number = 0; number < tags.size(); number++) {
      String filter = tags.get(number);
      scene.attempt(number + " as a filter", () -> matches(scene, consumer, MessageSelector.byTag(filter)));
    }
  }

  @Scenario
  static void generatedKeys(Scene scene) throws Exception {
    var keys = texts(2, 30, "a1  a2", "b1 ", " c1", "d1\td2", "e1\u00a0e2", "f1\u3000f2", " ", "g1 g1", "k ".repeat(9000), "last");
    // The chosen ones come first, and the index is written in order.
    Collections.rotate(keys, -10);
    var got = sendEach(scene, keys, Message::setKeys);
    got.forEach((number, message) -> scene.see(number + " got", message.getKeys()));
    Looking.awaitKey(scene, "last");
    for (int number = 0; number < keys.size(); number++) {
      String first = Stream.of(keys.get(number).split(" ")).filter(key -> !key.isEmpty()).findFirst().orElse("none");
      scene.attempt(number + " is found", () -> Set.copyOf(Looking.byKey(scene, first)));
    }
  }

  @Scenario
  static void generatedProperties(Scene scene) throws Exception {
    var values = texts(3, 30, "bell \u0007", " ", "a\u0001b", "a\u0002b", "line\r\nline", "\u0000");
    var got = sendEach(scene, values, (message, text) -> {
      MessageAccessor.putProperty(message, "value", text);
      MessageAccessor.putProperty(message, text, "name");
    });
    got.forEach((number, message) -> {
      var own = new TreeMap<>(message.getProperties());
      own.keySet().removeIf(name -> name.matches("[A-Z_]{4,}"));
      scene.see(number + " got", own.toString());
    });
  }

  @Scenario
  static void generatedShardingKeysAndIds(Scene scene) throws Exception {
    var texts = texts(4, 10, " ", "k".repeat(256), "k".repeat(257), "k".repeat(5000), "a\tb");
    var got = sendEach(scene, texts, (message, text) -> {
      MessageAccessor.putProperty(message, "__SHARDINGKEY", text);
      MessageAccessor.putProperty(message, "UNIQ_KEY", text);
    });
    got.forEach((number, message) -> scene.see(number + " got", List.of(message.getProperty("__SHARDINGKEY"), message.getMsgId())));
  }

  @Scenario
  static void generatedPropertySizes(Scene scene) throws Exception {
    var shapes = new ArrayList<>(List.of("129 x 1", "2000 x 5", "1 x 16385", "1 x 32000", "1 x 32580", "1 x 32768", "1 x 70000"));
    var random = new Random(5);
    IntStream.range(0, 6).forEach(it -> shapes.add((1 + random.nextInt(300)) + " x " + (1 + random.nextInt(200))));
    var got = sendEach(scene, shapes, (message, shape) -> {
      for (int number = 0; number < Integer.parseInt(shape.split(" ")[0]); number++) {
        message.putUserProperty("p" + number, "v".repeat(Integer.parseInt(shape.split(" ")[2])));
      }
    });
    got.forEach((number, message) -> {
      var own = message.getProperties().entrySet().stream().filter(it -> it.getKey().startsWith("p")).toList();
      scene.see(number + " got", own.size() + " with " + own.stream().mapToInt(it -> it.getValue().length()).sum() + " bytes");
    });
  }

  @Scenario(slow = true)
  static void generatedBodySizes(Scene scene) throws Exception {
    var random = new Random(6);
    var producer = scene.producer();
    producer.setMaxMessageSize(64 << 20);
    var sizes = new TreeSet<>(List.of(1, 4095, 4096, 4 << 20, 5_400_000, 14 << 20, 40 << 20));
    random.ints(4, 1, 300_000).forEach(sizes::add);
    for (int size : sizes) {
      scene.succeeds(size + " that compress", () -> scene.send(scene.message("x".repeat(size))));
    }
    producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
    for (int size : List.of(4 << 20, (4 << 20) + 1)) {
      byte[] noise = new byte[size];
      random.nextBytes(noise);
      scene.succeeds(size + " as they are", () -> scene.send(new Message(scene.topic, noise)));
    }
    for (MessageExt message : scene.drain(scene.collect(scene.pushConsumer()))) {
      scene.see("got " + message.getBody().length + " with flag " + message.getSysFlag(), message.getBody());
    }
  }

  @Scenario
  static void largeBatch(Scene scene) throws Exception {
    var batch = IntStream.range(0, 10_001).mapToObj(number -> scene.message("m")).toList();
    scene.attempt("ids", () -> Scene.patiently(() -> scene.producer().send(batch, scene.queue(0))).getOffsetMsgId().split(",").length);
  }

  /** Topics that a send creates, and groups that a consumer creates. */
  @Scenario
  static void generatedNames(Scene scene) throws Exception {
    var endings = texts(7, 8, "|eu", "%eu", "_-", ".eu");
    for (int number = 0; number < endings.size(); number++) {
      use(scene, number + " ", scene.topic + "-" + scene.see(number + " ends with", endings.get(number)));
    }
    for (int length : List.of(120, 121, 127, 128)) {
      use(scene, "length " + length + " ", scene.topic + "n".repeat(length - scene.topic.length()));
    }
  }

  private static void use(Scene scene, String key, String name) throws Exception {
    scene.succeeds(key + "as a topic", () -> scene.producer().send(new Message(name, "m".getBytes(UTF_8))));
    scene.attempt(key + "as a group", () -> Reading.pullConsumer(scene, name).pull(scene.queue(0), "*", 0, 1).getPullStatus());
  }

  @Scenario
  static void generatedFilters(Scene scene) throws Exception {
    var random = new Random(9);
    var amounts = List.of("5", "50", "500", "-3", "2.5", "many", "");
    var rows = IntStream.range(0, 21).mapToObj(number -> amounts.get(number % 7) + "/" + pick(random, "north", "south", "")).toList();
    sendEach(scene, rows, (message, row) -> {
      message.setTags(pick(random, "paid", "shipped", "refunded"));
      MessageAccessor.putProperty(message, "amount", row.split("/", -1)[0]);
      MessageAccessor.putProperty(message, "region", row.split("/", -1)[1]);
      message.putUserProperty("time", "5000000000");
      message.setKeys("order-" + row.length());
    });
    var filters = new TreeSet<>(List.of("KEYS IS NOT NULL AND amount > 100", "UNIQ_KEY IS NULL", "TRUE",
        "region CONTAINS 'out'", "region STARTSWITH 'n'", "region = other", "region <> other", "other = another",
        "time > 0", "amount = 5 and more"));
    while (filters.size() < 50) {
      filters.add(condition(random, 2));
    }
    var consumer = Reading.pullConsumer(scene, scene.group + "-pull");
    Reading.awaitSql(consumer, scene.queue(0));
    for (String filter : filters) {
      scene.attempt(filter.replace(" = ", "="), () -> matches(scene, consumer, MessageSelector.bySql(filter)));
    }
    var refused = scene.pushConsumer(scene.topic, scene.group + "-refused");
    refused.subscribe(scene.topic, MessageSelector.bySql("amount >"));
    scene.succeeds("a push consumer with a bad filter", () -> scene.collect(refused));
    var pushed = scene.pushConsumer(scene.topic, scene.group + "-pushed");
    pushed.subscribe(scene.topic, MessageSelector.bySql("TAGS = 'sentinel' OR amount > 10"));
    scene.see("pushed", numbers(scene.drain(scene.collect(pushed))));
  }

  private static String condition(Random random, int depth) {
    return switch (random.nextInt(depth == 0 ? 6 : 10)) {
      case 0 -> "amount " + pick(random, ">", ">=", "<", "<=", "=", "<>") + " " + pick(random, "5", "50", "2.5", "-3");
      case 1 -> "amount " + pick(random, "", "NOT ") + "BETWEEN 0 AND " + pick(random, "5", "100");
      case 2 -> "region " + pick(random, "=", "<>") + " " + pick(random, "'north'", "'south'");
      case 3 -> pick(random, "region", "amount", "other") + " IS " + pick(random, "NULL", "NOT NULL");
      case 4 -> "TAGS " + pick(random, "IN", "NOT IN") + " ('paid', " + pick(random, "'shipped'", "'other'") + ")";
      case 5 -> "region " + pick(random, "IN", "NOT IN") + " ('north')";
      case 6 -> "NOT (" + condition(random, depth - 1) + ")";
      default -> "(" + condition(random, depth - 1) + pick(random, " AND ", " OR ") + condition(random, depth - 1) + ")";
    };
  }

  /** Sends a message for each input, with the input's number as its body. Gives those that arrive. */
  private static Map<Integer, MessageExt> sendEach(Scene scene, List<String> inputs, BiConsumer<Message, String> apply)
      throws Exception {
    for (int number = 0; number < inputs.size(); number++) {
      Message message = scene.message("" + number);
      apply.accept(message, scene.see(number + " is", inputs.get(number)));
      scene.succeeds(number + " sent", () -> scene.send(message));
    }
    var got = new TreeMap<Integer, MessageExt>();
    scene.drain(scene.collect(scene.pushConsumer())).forEach(it -> got.put(Integer.valueOf(Scene.text(it)), it));
    return got;
  }

  private static List<Integer> matches(Scene scene, DefaultMQPullConsumer consumer, MessageSelector filter)
      throws Exception {
    var found = new ArrayList<MessageExt>();
    PullResult pulled = null;
    while (pulled == null || pulled.getNextBeginOffset() < pulled.getMaxOffset()) {
      pulled = consumer.pull(scene.queue(0), filter, pulled == null ? 0 : pulled.getNextBeginOffset(), 32);
      found.addAll(Objects.requireNonNullElse(pulled.getMsgFoundList(), List.of()));
    }
    found.removeIf(message -> Scene.SENTINEL.equals(message.getTags()));
    return numbers(found);
  }

  private static List<Integer> numbers(List<MessageExt> messages) {
    return messages.stream().map(Scene::text).map(Integer::valueOf).sorted().toList();
  }

  private static List<String> texts(long seed, int count, String... chosen) {
    var random = new Random(seed);
    var texts = new ArrayList<>(List.of(chosen));
    for (int number = 0; number < count; number++) {
      texts.add(random.ints(1 + random.nextInt(5), 0, PIECES.size()).mapToObj(PIECES::get).collect(Collectors.joining()));
    }
    return texts;
  }

  private static String pick(Random random, String... choices) {
    return choices[random.nextInt(choices.length)];
  }
}
