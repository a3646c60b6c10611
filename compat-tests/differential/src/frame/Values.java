package frame;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.zip.CRC32;
import org.apache.rocketmq.client.apis.message.MessageId;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Takes an object apart, into a line for each getter and for each entry of a map. */
final class Values {
  /** Longer texts and bodies are written as their length and checksum. */
  private static final int MAX_SHOWN = 200;
  private static final Pattern GETTER = Pattern.compile("(get|is)[A-Z].*");
  private static final Pattern GRPC_CODE = Pattern.compile("response-code=(\\d+)");
  /** These repeat another getter in another form, or ask the resolver. */
  private static final Set<String> REPEATS =
      Set.of("getClass", "getBornHostBytes", "getStoreHostBytes", "getBornHostNameString");

  private final Map<String, String> lines = new LinkedHashMap<>();

  static Map<String, String> of(String key, Object value) {
    var values = new Values();
    values.add(key, value);
    return values.lines;
  }

  private void add(String key, Object value) {
    String line = inOneLine(value);
    if (line != null) {
      lines.put(key, line);
    } else if (value instanceof Optional<?> present) {
      add(key, present.get());
    } else if (value instanceof Map<?, ?> map) {
      var sorted = new TreeMap<String, Object>();
      map.forEach((name, entry) -> sorted.put(name instanceof String text ? escaped(text) : inOneLine(name), entry));
      sorted.forEach((name, entry) -> add(key + "[" + name + "]", entry));
    } else if (value instanceof Collection<?> items) {
      int index = 0;
      for (Object item : items) {
        add(key + "[" + index++ + "]", item);
      }
    } else {
      getters(value).forEach(getter -> add(key + "." + getter.getName(), call(getter, value)));
      if (value instanceof MessageExt message) {
        relate(key, message);
      }
    }
  }

  /** These numbers depend on what else the broker holds at the time. */
  private void relate(String key, MessageExt message) {
    long position = message.getCommitLogOffset();
    String id = message instanceof MessageClientExt read ? read.getOffsetMsgId() : message.getMsgId();
    if (id != null && id.endsWith("%016X".formatted(position))) {
      lines.put(key + ".getCommitLogOffset", "<the end of its offset id>");
    } else if (position != 0) {
      lines.put(key + ".getCommitLogOffset", "<a position>");
    }
    if (message.getProperties() != null && ("" + position).equals(message.getProperty("__OFFSET"))) {
      lines.put(key + ".getProperties[__OFFSET]", "<its position>");
    }
    if (message.getPreparedTransactionOffset() != 0) {
      lines.put(key + ".getPreparedTransactionOffset", "<a position>");
    }
    if (message.getStoreSize() != 0 && message.getBody() != null) {
      boolean isLarger = message.getStoreSize() > message.getBody().length;
      lines.put(key + ".getStoreSize", isLarger ? "<more than its body>" : "<less than its body>");
    }
    String end = message.getProperties() == null ? null : message.getProperties().get("MAX_OFFSET");
    if (end != null && Long.parseLong(end) > message.getQueueOffset()) {
      lines.put(key + ".getProperties[MAX_OFFSET]", "<beyond its offset>");
    }
  }

  /** Null if it takes several. */
  private static String inOneLine(Object value) {
    if (value == null || value instanceof Number || value instanceof Boolean || value instanceof Enum
        || value instanceof Duration || value instanceof MessageId) {
      return String.valueOf(value);
    } else if (value instanceof String text) {
      return text.length() > MAX_SHOWN ? digest(text.getBytes(UTF_8)) : '"' + escaped(text) + '"';
    } else if (value instanceof byte[] bytes) {
      return bytes.length > MAX_SHOWN ? digest(bytes) : inOneLine(new String(bytes, UTF_8));
    } else if (value instanceof ByteBuffer buffer) {
      byte[] bytes = new byte[buffer.remaining()];
      buffer.duplicate().get(bytes);
      return inOneLine(bytes);
    } else if (value instanceof InetSocketAddress address) {
      return address.getAddress().getHostAddress() + ":" + address.getPort();
    } else if (value instanceof MessageQueue queue) {
      return queue.getTopic() + "/" + queue.getBrokerName() + "/" + queue.getQueueId();
    } else if (value instanceof Throwable error) {
      return "throws " + causes(error);
    } else if (value instanceof Optional<?> optional) {
      return optional.isEmpty() ? "empty" : inOneLine(optional.get());
    } else if (value instanceof Map<?, ?> map) {
      return map.isEmpty() ? "{}" : null;
    } else if (value instanceof Collection<?> items) {
      List<String> parts = items.stream().map(Values::inOneLine).collect(Collectors.toCollection(ArrayList::new));
      if (parts.contains(null)) {
        return null;
      }
      if (items instanceof Set) {
        parts.sort(null);
      }
      return parts.toString();
    }
    return null;
  }

  /** The classes and codes. The texts are each server's own. */
  private static String causes(Throwable error) {
    String line = error.getClass().getSimpleName();
    var grpcCode = GRPC_CODE.matcher(String.valueOf(error.getMessage()));
    if (error instanceof MQBrokerException refusal) {
      line += " " + refusal.getResponseCode();
    } else if (error instanceof MQClientException refusal) {
      line += " " + refusal.getResponseCode();
    } else if (grpcCode.find()) {
      line += " " + grpcCode.group(1);
    }
    return error.getCause() == null ? line : line + ", from " + causes(error.getCause());
  }

  /** Of a gRPC client's object, only those of its API. */
  private static List<Method> getters(Object value) {
    Class<?> type = value.getClass();
    for (Class<?> api : type.getInterfaces()) {
      if (api.getPackageName().startsWith("org.apache.rocketmq.client.apis")) {
        type = api;
      }
    }
    return List.of(type.getMethods()).stream()
        .filter(method -> method.getParameterCount() == 0 && !Modifier.isStatic(method.getModifiers()))
        .filter(method -> GETTER.matcher(method.getName()).matches() && !REPEATS.contains(method.getName()))
        .sorted(Comparator.comparing(Method::getName))
        .toList();
  }

  private static Object call(Method getter, Object value) {
    try {
      return getter.invoke(value);
    } catch (InvocationTargetException error) {
      return error.getCause();
    } catch (IllegalAccessException error) {
      throw new IllegalArgumentException("cannot take apart a " + value.getClass(), error);
    }
  }

  private static String digest(byte[] bytes) {
    var checksum = new CRC32();
    checksum.update(bytes);
    return "<%d bytes, CRC %08x>".formatted(bytes.length, checksum.getValue());
  }

  /** Printable ASCII stays, so that a tab or a no-break space shows. */
  private static String escaped(String text) {
    var out = new StringBuilder();
    for (char unit : text.toCharArray()) {
      boolean isPlain = unit >= ' ' && unit <= '~' && unit != '"' && unit != '\\';
      out.append(isPlain ? String.valueOf(unit) : "\\u%04x".formatted((int) unit));
    }
    return out.toString();
  }
}
