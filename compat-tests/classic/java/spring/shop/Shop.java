package shop;

import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.annotation.SelectorType;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalRequestCallback;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;
import org.springframework.stereotype.Component;

/** A Spring Boot application that is given an address, and fails unless its flows work. */
@SpringBootApplication
public class Shop {
  private static final BlockingQueue<String> HEARD = new LinkedBlockingQueue<>();

  public static class Order {
    public String id;
    public int amount;

    static Order of(String id, int amount) {
      var order = new Order();
      order.id = id;
      order.amount = amount;
      return order;
    }
  }

  public static void main(String[] arguments) {
    try {
      var context = SpringApplication.run(Shop.class,
          "--rocketmq.name-server=" + System.getenv("ADDRESS"), "--rocketmq.producer.group=shop",
          "--rocketmq.producer.send-message-timeout=30000");
      trade(context.getBean(RocketMQTemplate.class));
      System.exit(0);
    } catch (Exception error) {
      error.printStackTrace();
      System.exit(1);
    }
  }

  private static void trade(RocketMQTemplate template) throws InterruptedException {
    template.convertAndSend("shop-orders:draft", Order.of("o-0", 1));
    template.convertAndSend("shop-orders:paid", Order.of("o-1", 250));
    expect("paid o-1 250");

    for (String step : List.of("packed", "shipped", "delivered")) {
      template.syncSendOrderly("shop-steps", step, "o-1");
    }
    expect("packed", "shipped", "delivered");

    var doubtful = MessageBuilder.withPayload(Order.of("o-2", 5)).build();
    template.sendMessageInTransaction("shop-orders:paid", doubtful, null);
    expect("checked", "paid o-2 5");

    template.syncSend("shop-refunds", MessageBuilder.withPayload("small").setHeader("amount", 5).build());
    template.syncSend("shop-refunds", MessageBuilder.withPayload("large").setHeader("amount", 500).build());
    expect("refusing large", "refunding large");

    template.syncSendDelayTimeMills("shop-orders:paid", Order.of("o-3", 1), 500);
    expect("paid o-3 1");

    // In any other form, the starter's client 5.3.2 stops waiting as soon as the request is stored.
    template.sendAndReceive("shop-prices", "tea", new RocketMQLocalRequestCallback<String>() {
      @Override
      public void onSuccess(String reply) {
        HEARD.add(reply);
      }

      @Override
      public void onException(Throwable error) {
        HEARD.add(error.toString());
      }
    }, "key", 30_000);
    expect("tea costs 3");
  }

  private static void expect(String... events) throws InterruptedException {
    for (String expected : events) {
      String heard = HEARD.poll(60, TimeUnit.SECONDS);
      if (!expected.equals(heard)) {
        throw new IllegalStateException("expected " + expected + ", heard " + heard);
      }
    }
  }

  @Component
  @RocketMQMessageListener(topic = "shop-orders", consumerGroup = "shop-billing", selectorExpression = "paid")
  public static class Billing implements RocketMQListener<Order> {
    @Override
    public void onMessage(Order order) {
      HEARD.add("paid " + order.id + " " + order.amount);
    }
  }

  @Component
  @RocketMQMessageListener(topic = "shop-steps", consumerGroup = "shop-tracking", consumeMode = ConsumeMode.ORDERLY)
  public static class Tracking implements RocketMQListener<String> {
    @Override
    public void onMessage(String step) {
      HEARD.add(step);
    }
  }

  @Component
  @RocketMQMessageListener(topic = "shop-refunds", consumerGroup = "shop-refunding",
      selectorType = SelectorType.SQL92, selectorExpression = "amount > 100", delayLevelWhenNextConsume = 1)
  public static class Refunding implements RocketMQListener<String> {
    private volatile boolean hasRefused;

    @Override
    public void onMessage(String refund) {
      if (!hasRefused) {
        hasRefused = true;
        HEARD.add("refusing " + refund);
        throw new IllegalStateException("the bank is closed");
      }
      HEARD.add("refunding " + refund);
    }
  }

  @Component
  @RocketMQMessageListener(topic = "shop-prices", consumerGroup = "shop-pricing")
  public static class Pricing implements RocketMQReplyListener<String, String> {
    @Override
    public String onMessage(String article) {
      return article + " costs 3";
    }
  }

  @RocketMQTransactionListener
  public static class Ledger implements RocketMQLocalTransactionListener {
    @Override
    @SuppressWarnings("rawtypes")
    public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object argument) {
      return RocketMQLocalTransactionState.UNKNOWN;
    }

    @Override
    @SuppressWarnings("rawtypes")
    public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
      HEARD.add("checked");
      return RocketMQLocalTransactionState.COMMIT;
    }
  }
}
