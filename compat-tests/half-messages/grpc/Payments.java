import java.nio.charset.StandardCharsets;
import java.time.Duration;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.message.MessageBuilder;

/** Sends payments with the gRPC client. */
final class Payments {
    private final ClientServiceProvider provider = ClientServiceProvider.loadService();
    private final GrpcHalfProducer producer;
    private final String topic;

    Payments(String server, String topic, Decisions decisions) throws Exception {
        var configuration = ClientConfiguration.newBuilder()
                .setEndpoints(server)
                .enableSsl(false)
                .setRequestTimeout(Duration.ofSeconds(30));
        var builder = provider.newProducerBuilder().setClientConfiguration(configuration.build());
        producer = new GrpcHalfProducer(builder, topic, decisions);
        this.topic = topic;
    }

    void send(long payment, Decisions.Work work) throws Exception {
        producer.send(message(payment), work);
    }

    void pay(long payment) throws Exception {
        MessageBuilder message = message(payment);
        // The test puts the manual's example here.
    }

    private MessageBuilder message(long payment) {
        byte[] body = Long.toString(payment).getBytes(StandardCharsets.UTF_8);
        return provider.newMessageBuilder().setTopic(topic).setBody(body);
    }
}
