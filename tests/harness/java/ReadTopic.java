import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import com.fasterxml.jackson.core.json.JsonWriteFeature;
import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.google.protobuf.MessageOrBuilder;
import com.google.protobuf.util.JsonFormat;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeoutException;
import org.apache.avro.generic.GenericContainer;
import org.apache.avro.generic.GenericData;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.MessageIdAdv;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException.BrokerMetadataException;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.schema.GenericObject;
import org.apache.pulsar.client.impl.MessageImpl;
import org.apache.pulsar.common.schema.KeyValue;

/** Answers each line of JSON on standard input with one line that holds a topic's messages, or their audit. */
public final class ReadTopic {
    private static final ObjectMapper MAPPER =
            JsonMapper.builder().enable(JsonWriteFeature.ESCAPE_NON_ASCII).build();
    private static final Map<JsonNode, PulsarClient> CLIENTS = new HashMap<>();
    private static final int ATTEMPTS = 5;

    private final JsonNode request;
    private final boolean decode;
    private final ArrayNode messages = MAPPER.createArrayNode();
    private final Audit audit;

    private ReadTopic(JsonNode request) {
        this.request = request;
        this.decode = request.path("decode").asBoolean();
        this.audit = request.has("audit") ? new Audit(request.get("audit").asInt()) : null;
    }

    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            ObjectNode answer = MAPPER.createObjectNode();
            try {
                answer.set("result", readPatiently(MAPPER.readTree(line)));
            } catch (Exception error) {
                answer.put("error", error.toString());
            }
            System.out.println(MAPPER.writeValueAsString(answer));
        }
        Runtime.getRuntime().halt(0);
    }

    /** Pulsar 4.0 releases the last entry of a compacted topic twice, and now and then that error is its answer. */
    private static JsonNode readPatiently(JsonNode request) throws Exception {
        for (int attempt = 1; ; attempt++) {
            try {
                return new ReadTopic(request).read();
            } catch (BrokerMetadataException error) {
                if (attempt == ATTEMPTS) {
                    throw error;
                }
                Thread.sleep(200);
            }
        }
    }

    private PulsarClient client() throws Exception {
        JsonNode settings = request.get("client");
        if (!CLIENTS.containsKey(settings)) {
            Map<String, Object> map = MAPPER.convertValue(settings, new TypeReference<>() {});
            CLIENTS.put(settings, PulsarClient.builder().loadConf(map).build());
        }
        return CLIENTS.get(settings);
    }

    private JsonNode read() throws Exception {
        List<String> partitions =
                client().getPartitionsForTopic(request.get("topic").asText(), true).get();
        for (int index = 0; index < partitions.size(); index++) {
            Schema<?> schema = decode ? Schema.AUTO_CONSUME() : Schema.BYTES;
            if (request.hasNonNull("subscription")) {
                receive(schema, partitions.get(index), index);
            } else {
                scan(schema, partitions.get(index), index);
            }
        }
        return audit == null ? messages : MAPPER.valueToTree(audit.result());
    }

    private void scan(Schema<?> schema, String topic, int partition) throws Exception {
        boolean compacted = request.path("compacted").asBoolean();
        var builder = client().newReader(schema).topic(topic).readCompacted(compacted);
        try (var reader = builder.startMessageId(MessageId.earliest).create()) {
            while (reader.hasMessageAvailable()) {
                Message<?> message = reader.readNext(compacted ? 3 : 30, SECONDS);
                if (message != null) {
                    add(message, partition);
                } else if (compacted) {
                    return; // The broker's last message is one that compaction removed.
                } else {
                    throw new TimeoutException("the client does not deliver all of " + topic);
                }
            }
        }
    }

    private void receive(Schema<?> schema, String topic, int partition) throws Exception {
        String name = request.get("subscription").asText();
        try (var consumer = client().newConsumer(schema).topic(topic).subscriptionName(name).subscribe()) {
            MessageId last = consumer.getLastMessageIds().get(0);
            // A subscription with no backlog shows itself only by silence.
            for (Message<?> message; (message = consumer.receive(3000, MILLISECONDS)) != null; ) {
                add(message, partition);
                if (message.getMessageId().equals(last)) {
                    return;
                }
            }
        }
    }

    private void add(Message<?> message, int partition) {
        if (audit != null) {
            audit.see(message.getData(), partition);
            return;
        }
        var id = (MessageIdAdv) message.getMessageId();
        byte[] version = message.getSchemaVersion();
        boolean versioned = version != null && version.length == Long.BYTES;
        ObjectNode row = messages.addObject()
                .put("partition", partition)
                .put("key", message.hasKey() ? message.getKey() : null)
                .put("binary_key", message.hasKey() && message.hasBase64EncodedKey())
                .put("payload", message.getData())
                .putPOJO("properties", message.getProperties())
                .put("event_time", message.getEventTime())
                .put("publish_time", message.getPublishTime())
                .put("producer", message.getProducerName())
                .put("sequence_id", message.getSequenceId())
                .put("entry", id.getLedgerId() + ":" + id.getEntryId())
                .put("compression", ((MessageImpl<?>) message).getMessageBuilder().getCompression().name())
                .put("schema_version", versioned ? (Long) ByteBuffer.wrap(version).getLong() : null);
        if (decode) {
            try {
                row.set("value", toJson(message.getValue()));
            } catch (Exception error) {
                row.put("decode_error", error.toString());
            }
        }
    }

    private static JsonNode toJson(Object value) throws Exception {
        if (value instanceof GenericObject wrapper) {
            return toJson(wrapper.getNativeObject());
        } else if (value instanceof KeyValue<?, ?> pair) {
            ObjectNode both = MAPPER.createObjectNode();
            both.set("key", toJson(pair.getKey()));
            both.set("value", toJson(pair.getValue()));
            return both;
        } else if (value instanceof GenericContainer avro) {
            return MAPPER.readTree(GenericData.get().toString(avro));
        } else if (value instanceof MessageOrBuilder protobuf) {
            return MAPPER.readTree(JsonFormat.printer().preservingProtoFieldNames().print(protobuf));
        } else if (value instanceof CharSequence text) {
            return MAPPER.valueToTree(text.toString());
        }
        return MAPPER.valueToTree(value);
    }
}
