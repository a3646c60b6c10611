package classic;

import static java.nio.charset.StandardCharsets.UTF_8;

import frame.Scene;
import frame.Server;
import java.io.ByteArrayOutputStream;
import java.io.OutputStream;
import java.io.PrintStream;
import java.util.List;
import java.util.Objects;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** Runs the tool's own main method, which reports errors only by printing them. */
public final class Mqadmin {
  private static final Pattern DATE = Pattern.compile("\\d{4}-\\d\\d-\\d\\d \\d\\d:\\d\\d:\\d\\d(,\\d{3})?");
  private static final ThreadLocal<OutputStream> PRINTED = new ThreadLocal<>();

  static {
    System.setOut(divert(System.out));
    System.setErr(divert(System.err));
  }

  private Mqadmin() {}

  /** Its lines, with single spaces. Two at once would share one client, whose name is the time. */
  public static synchronized List<String> run(String command) {
    var printed = new ByteArrayOutputStream();
    PRINTED.set(printed);
    try {
      var words = Stream.concat(Stream.of(command.split(" ")), Stream.of("-n", Server.ADDRESS));
      MQAdminStartup.main0(words.toArray(String[]::new), Server.SIGNER);
    } finally {
      PRINTED.remove();
    }
    String output = printed.toString(UTF_8);
    if (output.contains("Exception")) {
      System.err.println(command + ": " + output.lines().filter(line -> !line.startsWith("\t")).toList());
      return List.of("fails");
    }
    return output.lines().map(line -> line.strip().replaceAll("\\s+", " ")).filter(line -> !line.isEmpty())
        .map(line -> DATE.matcher(line).replaceAll(date -> date.group().startsWith("1970") ? "<never>" : "<a date>"))
        .map(line -> line.replaceAll("TPS: [0-9.]+", "TPS: <a rate>"))
        .toList();
  }

  /** Writes each line under its number. */
  public static void see(Scene scene, String key, String command) {
    var lines = run(command);
    for (int number = 0; number < lines.size(); number++) {
      scene.see(key + "[" + number + "]", lines.get(number));
    }
  }

  /** For a command that only echoes its arguments. */
  public static String outcome(String command) {
    return run(command).contains("fails") ? "fails" : "succeeds";
  }

  private static PrintStream divert(PrintStream original) {
    return new PrintStream(new OutputStream() {
      @Override
      public void write(int unit) throws java.io.IOException {
        Objects.requireNonNullElse(PRINTED.get(), original).write(unit);
      }
    }, true, UTF_8);
  }
}
