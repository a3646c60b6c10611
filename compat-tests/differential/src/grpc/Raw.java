package grpc;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import apache.rocketmq.v2.AckMessageRequest;
import apache.rocketmq.v2.AckMessageResponse;
import apache.rocketmq.v2.Message;
import apache.rocketmq.v2.QueryRouteRequest;
import apache.rocketmq.v2.QueryRouteResponse;
import apache.rocketmq.v2.ReceiveMessageRequest;
import apache.rocketmq.v2.ReceiveMessageResponse;
import apache.rocketmq.v2.SendMessageRequest;
import apache.rocketmq.v2.SendMessageResponse;
import apache.rocketmq.v2.Settings;
import apache.rocketmq.v2.TelemetryCommand;
import frame.Scene;
import frame.Server;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.java.message.MessageIdCodec;
import org.apache.rocketmq.client.java.misc.ClientId;
import org.apache.rocketmq.client.java.route.Endpoints;
import org.apache.rocketmq.client.java.rpc.RpcClient;
import org.apache.rocketmq.client.java.rpc.RpcClientImpl;
import org.apache.rocketmq.client.java.rpc.Signature;
import org.apache.rocketmq.shaded.com.google.protobuf.ByteString;
import org.apache.rocketmq.shaded.com.google.protobuf.GeneratedMessageV3;
import org.apache.rocketmq.shaded.com.google.protobuf.TextFormat;
import org.apache.rocketmq.shaded.io.grpc.Metadata;
import org.apache.rocketmq.shaded.io.grpc.stub.StreamObserver;

/**
 * The protocol beneath the client, which stops bad requests before they leave and hides most of a
 * reply. Fields are given in protobuf's text format.
 */
final class Raw implements AutoCloseable {
  /** One of the methods of {@link RpcClient}. */
  interface Method<Q, R> {
    Future<R> call(RpcClient client, Metadata headers, Q request, ExecutorService threads, Duration timeout);
  }

  private static final Duration TIMEOUT = Duration.ofMillis(Scene.PATIENCE_MS);
  private static final ExecutorService THREADS = Executors.newCachedThreadPool();

  private final Endpoints endpoints = new Endpoints(Server.ENDPOINTS);
  private final RpcClient client = new RpcClientImpl(endpoints, true);
  private final ClientId id = new ClientId();
  private final ClientConfiguration configuration;
  private StreamObserver<TelemetryCommand> telemetry;

  private Raw(Scene scene) throws Exception {
    configuration = new Clients(scene).configuration;
  }

  static Raw connect(Scene scene) throws Exception {
    return scene.own(new Raw(scene));
  }

  /** RocketMQ serves a receive only after the client's settings. */
  static Raw consumer(Scene scene, String group) throws Exception {
    var raw = connect(scene);
    raw.agree("client_type: SIMPLE_CONSUMER subscription { group { name: '%s' } }".formatted(Clients.group(group)));
    return raw;
  }

  /** RocketMQ puts a message in its queue some time after it has answered the send. */
  static void awaitQueued(Scene scene, String topic, int count) throws Exception {
    var admin = scene.admin();
    Scene.await(count + " messages in the first queue", () ->
        admin.examineTopicStats(topic).getOffsetTable().get(Scene.queue(topic, 0)).getMaxOffset() >= count);
  }

  /** Sets these fields, and keeps the others. */
  static <B extends GeneratedMessageV3.Builder<B>> B with(B builder, String fields) throws Exception {
    TextFormat.merge(fields, builder);
    return builder;
  }

  static Message.Builder message(String topic, String body) {
    var message = Message.newBuilder().setBody(ByteString.copyFromUtf8(body));
    message.getTopicBuilder().setName(topic);
    String id = MessageIdCodec.getInstance().nextMessageId().toString();
    message.getSystemPropertiesBuilder().setMessageId(id).setBornHost("shop");
    return message;
  }

  static ReceiveMessageRequest.Builder poll(String topic, String group) throws Exception {
    var poll = with(ReceiveMessageRequest.newBuilder(), """
        batch_size: 32 invisible_duration { seconds: 3600 } long_polling_timeout { seconds: 5 }
        filter_expression { type: TAG expression: '*' }
        """);
    poll.getGroupBuilder().setName(group);
    poll.getMessageQueueBuilder().getTopicBuilder().setName(topic);
    return poll;
  }

  static List<Message> messages(List<ReceiveMessageResponse> frames) {
    return frames.stream().filter(ReceiveMessageResponse::hasMessage).map(ReceiveMessageResponse::getMessage).toList();
  }

  static List<Integer> codes(List<ReceiveMessageResponse> frames) {
    return frames.stream().filter(ReceiveMessageResponse::hasStatus).map(it -> it.getStatus().getCodeValue()).toList();
  }

  <Q, R> R call(Method<Q, R> method, Q request) throws Exception {
    return method.call(client, Signature.sign(configuration, id), request, THREADS, TIMEOUT).get();
  }

  QueryRouteResponse route(String topic) throws Exception {
    var request = QueryRouteRequest.newBuilder().setEndpoints(endpoints.toProtobuf());
    request.getTopicBuilder().setName(topic);
    return call(RpcClient::queryRoute, request.build());
  }

  SendMessageResponse send(Message.Builder... messages) throws Exception {
    var request = SendMessageRequest.newBuilder();
    List.of(messages).forEach(request::addMessages);
    return call(RpcClient::sendMessage, request.build());
  }

  List<ReceiveMessageResponse> receive(ReceiveMessageRequest.Builder poll) throws Exception {
    return call(RpcClient::receiveMessage, poll.build());
  }

  AckMessageResponse ack(String topic, String group, String... handles) throws Exception {
    var request = AckMessageRequest.newBuilder();
    request.getTopicBuilder().setName(topic);
    request.getGroupBuilder().setName(group);
    for (String handle : handles) {
      request.addEntriesBuilder().setMessageId("id").setReceiptHandle(handle);
    }
    return call(RpcClient::ackMessage, request.build());
  }

  /** Opens the telemetry stream with these settings, and returns the server's. */
  Settings agree(String settings) throws Exception {
    var answer = new CompletableFuture<Settings>();
    var headers = Signature.sign(configuration, id);
    telemetry = client.telemetry(headers, THREADS, Clients.AN_HOUR, new StreamObserver<>() {
      @Override
      public void onNext(TelemetryCommand command) {
        answer.complete(command.getSettings());
      }

      @Override
      public void onError(Throwable error) {
        answer.completeExceptionally(error);
      }

      @Override
      public void onCompleted() {
        answer.cancel(false);
      }
    });
    telemetry.onNext(TelemetryCommand.newBuilder().setSettings(with(Settings.newBuilder(), settings)).build());
    return answer.get(Scene.PATIENCE_MS, MILLISECONDS);
  }

  @Override
  public void close() {
    if (telemetry != null) {
      telemetry.onCompleted();
    }
    THREADS.submit(() -> {
      client.shutdown();
      return null;
    });
  }
}
