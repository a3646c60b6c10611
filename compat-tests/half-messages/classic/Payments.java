import java.nio.charset.StandardCharsets;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;

/** Sends payments with the classic client. */
final class Payments {
    private final ClassicHalfProducer producer;
    /** Each thread uses one Message for all its payments, as some applications do. */
    private final ThreadLocal<Message> messages;

    Payments(String server, String topic, Decisions decisions) throws Exception {
        var client = new TransactionMQProducer(topic + "-producers");
        client.setNamesrvAddr(server);
        client.setSendMsgTimeout(30_000);
        client.setPollNameServerInterval(1000);
        client.setHeartbeatBrokerInterval(1000);
        producer = new ClassicHalfProducer(client, topic, decisions);
        messages = ThreadLocal.withInitial(() -> new Message(topic, new byte[0]));
    }

    void send(long payment, Decisions.Work work) throws Exception {
        producer.send(message(payment), work);
    }

    void pay(long payment) throws Exception {
        Message message = message(payment);
        // The test puts the manual's example here.
    }

    private Message message(long payment) {
        messages.get().setBody(Long.toString(payment).getBytes(StandardCharsets.UTF_8));
        return messages.get();
    }
}
