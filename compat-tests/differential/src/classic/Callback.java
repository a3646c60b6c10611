package classic;

import frame.Scene;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.PullCallback;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.producer.RequestCallback;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;

/** The outcome of one asynchronous call. */
public final class Callback implements SendCallback, RequestCallback, PullCallback {
  /** A call that takes a callback. */
  public interface Call {
    void make(Callback callback) throws Exception;
  }

  private final CompletableFuture<Object> outcome = new CompletableFuture<>();

  /** Makes the call, and waits for its result. */
  public static <T> T await(Class<T> result, Call call) throws Exception {
    var callback = new Callback();
    call.make(callback);
    return result.cast(callback.outcome.get(Scene.PATIENCE_MS, TimeUnit.MILLISECONDS));
  }

  @Override
  public void onSuccess(SendResult result) {
    outcome.complete(result);
  }

  /** Some versions also call this without a reply, once the request is stored. */
  @Override
  public void onSuccess(Message reply) {
    if (reply != null) {
      outcome.complete(reply);
    }
  }

  @Override
  public void onSuccess(PullResult result) {
    outcome.complete(result);
  }

  @Override
  public void onException(Throwable error) {
    outcome.completeExceptionally(error);
  }
}
