package frame;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Map;
import java.util.regex.Pattern;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.netty.NettyRemotingClient;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** RocketMQ or Gimbal: no scenario knows which. It sets the stage with bare classic requests. */
public final class Server {
  /** The name server. */
  public static final String ADDRESS = System.getenv("ADDRESS");
  /** For gRPC clients. */
  public static final String ENDPOINTS = System.getenv("ENDPOINTS");
  /** Null if the server asks for none. */
  public static final String ACCESS_KEY = System.getenv("ACCESS_KEY");
  public static final String SECRET = System.getenv("SECRET");
  public static final RPCHook SIGNER =
      ACCESS_KEY == null ? null : new AclClientRPCHook(new SessionCredentials(ACCESS_KEY, SECRET));

  static final int UNAVAILABLE = 14;
  private static final int UPDATE_TOPIC = 17;
  private static final int ROUTE = 105;
  private static final int CLUSTER_INFO = 106;
  private static final int UPDATE_GROUP = 200;
  private static final NettyRemotingClient CLIENT = connect();

  /** The broker's address. */
  public static final String BROKER = findBroker();

  private Server() {}

  /** {@code attributes} are as for {@code mqadmin updateTopic -a}, and may be empty. */
  public static void createTopic(String name, int queues, String attributes) throws Exception {
    String count = Integer.toString(queues);
    var fields = Map.of(
        "topic", name, "defaultTopic", "TBW102", "readQueueNums", count, "writeQueueNums", count,
        "perm", "6", "topicFilterType", "SINGLE_TAG", "order", "false", "attributes", attributes);
    change(UPDATE_TOPIC, fields, null);
    awaitRoute(name);
  }

  public static void createGroup(String name, int maxRetries, boolean isOrderly) throws Exception {
    String settings = """
        {"groupName": "%s", "consumeEnable": true, "retryMaxTimes": %d, "consumeMessageOrderly": %b}
        """.formatted(name, maxRetries, isOrderly);
    change(UPDATE_GROUP, Map.of(), settings);
  }

  public static boolean hasRoute(String topic) throws Exception {
    return request(ADDRESS, ROUTE, Map.of("topic", topic), null).getCode() == 0;
  }

  public static void awaitRoute(String topic) throws Exception {
    Scene.await("a route", () -> hasRoute(topic));
  }

  /** The body may be null. */
  public static RemotingCommand request(String address, int code, Map<String, String> fields, String body)
      throws Exception {
    var request = RemotingCommand.createRequestCommand(code, null);
    fields.forEach(request::addExtField);
    request.setBody(body == null ? null : body.getBytes(UTF_8));
    return CLIENT.invokeSync(address, request, Scene.PATIENCE_MS);
  }

  /** A busy machine may outlast the time for which Gimbal holds a request. */
  private static void change(int code, Map<String, String> fields, String body) throws Exception {
    Scene.await("a change", () -> {
      var reply = request(BROKER, code, fields, body);
      if (reply.getCode() != 0 && reply.getCode() != UNAVAILABLE) {
        throw new IllegalStateException("code " + reply.getCode() + ": " + reply.getRemark());
      }
      return reply.getCode() == 0;
    });
  }

  private static NettyRemotingClient connect() {
    var config = new NettyClientConfig();
    config.setConnectTimeoutMillis(Scene.PATIENCE_MS);
    var client = new NettyRemotingClient(config);
    client.registerRPCHook(SIGNER);
    client.start();
    return client;
  }

  private static String findBroker() {
    try {
      String cluster = new String(request(ADDRESS, CLUSTER_INFO, Map.of(), null).getBody(), UTF_8);
      return Pattern.compile("127[.0-9]+:\\d+").matcher(cluster).results().findFirst().orElseThrow().group();
    } catch (Exception error) {
      throw new IllegalStateException("the name server at " + ADDRESS + " names no broker", error);
    }
  }
}
