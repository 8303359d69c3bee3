import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import org.apache.pulsar.client.api.HashingScheme;
import org.apache.pulsar.client.api.PulsarClient;

/** Sends a message for each line of its input, with that key. Arguments: URL, topic, [scheme]. */
public class SendKeys {
    public static void main(String[] arguments) throws Exception {
        try (var client = PulsarClient.builder().serviceUrl(arguments[0]).build()) {
            var builder = client.newProducer().topic(arguments[1]).blockIfQueueFull(true);
            if (arguments.length > 2) {
                builder.hashingScheme(HashingScheme.valueOf(arguments[2]));
            }
            var producer = builder.create();
            new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))
                    .lines()
                    .forEach(key -> producer.newMessage().key(key).value(new byte[1]).sendAsync());
            producer.flush();
        }
    }
}
