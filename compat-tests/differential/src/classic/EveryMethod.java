package classic;

import frame.Main;
import frame.Scenario;
import frame.Scene;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.lang.invoke.MethodType;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Pattern;
import java.util.spi.ToolProvider;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.rocketmq.client.MQAdmin;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.TransactionMQProducer;

/** Stops if the scenarios leave out a public method of a client, other than a setting, without a reason. */
@SuppressWarnings("deprecation")
final class EveryMethod {
  private static final Pattern SETTING = Pattern.compile("(get|set|is)[A-Z].*");
  private static final Map<String, String> LEFT_OUT = Map.of(
      "(acquire|release)BackPressure.*|initProduceAccumulator|registerConsumeMessageHook", "it reaches no broker",
      "registerMessageListener\\(MessageListener\\)", "it does what its two typed forms do",
      "subscribe\\(String, String, String\\)", "it needs a filter server, which RocketMQ has dropped",
      "createTopic\\(.*Map\\)", "it is the producer's code",
      "sendMessageInTransaction\\(Message, LocalTransactionExecuter, Object\\)", "only its subclass has transactions");

  @Scenario
  static void everyMethodIsCalled(Scene scene) throws Exception {
    String code = disassembly();
    for (Class<?> client : List.of(DefaultMQProducer.class, TransactionMQProducer.class, DefaultMQPushConsumer.class,
        DefaultMQPullConsumer.class, DefaultLitePullConsumer.class)) {
      var reasons = new TreeMap<String, String>();
      for (Method method : client.getDeclaredMethods()) {
        if (Modifier.isPublic(method.getModifiers()) && !SETTING.matcher(method.getName()).matches()
            && !isCalled(code, method)) {
          reasons.put(signature(method), reason(method));
        }
      }
      scene.see(client.getSimpleName(), reasons);
    }
  }

  /** A call, or a method reference, on the client's class or on the interface that all share. */
  private static boolean isCalled(String code, Method method) {
    String descriptor = MethodType.methodType(method.getReturnType(), method.getParameterTypes()).descriptorString();
    return Stream.of(method.getDeclaringClass(), MQAdmin.class)
        .anyMatch(type -> code.contains(type.getSimpleName() + "." + method.getName() + ":" + descriptor));
  }

  private static String reason(Method method) {
    for (var entry : LEFT_OUT.entrySet()) {
      if (method.getName().matches(entry.getKey()) || signature(method).matches(entry.getKey())) {
        return entry.getValue();
      }
    }
    throw new IllegalStateException("no scenario calls " + method);
  }

  private static String signature(Method method) {
    var parameters = Stream.of(method.getParameterTypes()).map(Class::getSimpleName);
    return method.getName() + parameters.collect(Collectors.joining(", ", "(", ")"));
  }

  private static String disassembly() throws Exception {
    var arguments = Stream.concat(Stream.of("-v", "-p"), Main.classFiles().stream().map(Path::toString));
    var text = new StringWriter();
    var out = new PrintWriter(text);
    ToolProvider.findFirst("javap").orElseThrow().run(out, out, arguments.toArray(String[]::new));
    return text.toString();
  }
}
