package frame;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.stream.Stream;

/** Plays scenarios side by side. The script {@code play} describes the arguments. */
public final class Main {
  /** They spend most of their time waiting. */
  private static final int AT_ONCE = 12;

  private Main() {}

  public static void main(String[] arguments) {
    try {
      var prefixes = List.of(arguments).subList(2, arguments.length);
      System.exit(playAll(scenarios(arguments[0], prefixes), Path.of(arguments[1])) ? 0 : 1);
    } catch (Exception | LinkageError error) {
      error.printStackTrace();
      // The clients' threads would keep the process alive.
      System.exit(2);
    }
  }

  private static boolean playAll(List<Method> scenarios, Path directory) throws Exception {
    if (scenarios.isEmpty()) {
      return true;
    }
    // A cold JVM that starts many clients at once runs into their timeouts.
    try (var scene = new Scene("warm-up")) {
      scene.drain(scene.collect(scene.pushConsumer()));
    }
    var plays = new ArrayList<Callable<Boolean>>();
    for (Method scenario : scenarios) {
      plays.add(() -> play(scenario, directory));
    }
    boolean allEnded = true;
    for (var outcome : Executors.newFixedThreadPool(AT_ONCE).invokeAll(plays)) {
      allEnded &= outcome.get();
    }
    return allEnded;
  }

  /** Returns whether it came to its end. If not, its transcript's last line says why. */
  private static boolean play(Method scenario, Path directory) throws Exception {
    String name = name(scenario);
    long started = System.currentTimeMillis();
    boolean hasEnded = true;
    try (var scene = new Scene(name)) {
      try {
        scenario.setAccessible(true);
        scenario.invoke(null, scene);
      } catch (InvocationTargetException stop) {
        hasEnded = false;
        scene.see("stopped", stop.getCause().toString());
        stop.getCause().printStackTrace();
      }
      Path file = directory.resolve(name + ".txt");
      Files.createDirectories(file.getParent());
      Files.write(file, scene.lines());
    }
    long tookMs = System.currentTimeMillis() - started;
    System.err.printf("%s %s after %d ms%n", name, hasEnded ? "ended" : "STOPPED", tookMs);
    return hasEnded;
  }

  private static List<Method> scenarios(String run, List<String> prefixes) throws Exception {
    return all().stream()
        .filter(method -> List.of(method.getAnnotation(Scenario.class).runs()).contains(run))
        .filter(method -> prefixes.isEmpty() || prefixes.stream().anyMatch(name(method)::startsWith))
        .sorted(Comparator.comparing((Method method) -> !method.getAnnotation(Scenario.class).slow())
            .thenComparing(Main::name))
        .toList();
  }

  private static List<Method> all() throws Exception {
    var found = new ArrayList<Method>();
    for (Path file : classFiles()) {
      String type = classes().relativize(file).toString().replace(".class", "").replace('/', '.');
      for (Method method : Class.forName(type, false, Main.class.getClassLoader()).getDeclaredMethods()) {
        if (method.isAnnotationPresent(Scenario.class)) {
          if (found.stream().map(Main::name).anyMatch(name(method)::equals)) {
            throw new IllegalStateException("two scenarios are named " + name(method));
          }
          found.add(method);
        }
      }
    }
    return found;
  }

  /** The suite's own compiled classes. */
  public static List<Path> classFiles() throws Exception {
    try (Stream<Path> files = Files.walk(classes())) {
      return files.filter(Files::isRegularFile).toList();
    }
  }

  private static Path classes() throws Exception {
    return Path.of(Main.class.getProtectionDomain().getCodeSource().getLocation().toURI());
  }

  private static String name(Method scenario) {
    String protocol = scenario.getDeclaringClass().getPackageName().split("\\.")[0];
    return protocol + "/" + scenario.getName().replaceAll("([A-Z])", "-$1").toLowerCase(Locale.ROOT);
  }
}
