import static java.nio.charset.StandardCharsets.US_ASCII;

import java.nio.ByteBuffer;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.utils.ByteUtils;

/**
 * Writes a backlog: `Fill ADDRESS TOPIC RECORDS VALUE_BYTES [SCHEMA_ID]`. Each record has a key of
 * its own and two headers. With a schema id the key is a long and the value Avro, else both are text.
 */
public final class Fill {
    private static final Random DICE = new Random(1);
    private static final byte[] PROSE = prose(8 << 20);
    private static final Header SOURCE = new RecordHeader("source", "checkout".getBytes(US_ASCII));

    public static void main(String[] arguments) {
        String topic = arguments[1];
        int records = Integer.parseInt(arguments[2]);
        int size = Integer.parseInt(arguments[3]);
        Integer schemaId = arguments.length > 4 ? Integer.valueOf(arguments[4]) : null;
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", arguments[0],
                "compression.type", "lz4",
                "batch.size", 256 << 10,
                "buffer.memory", 128L << 20,
                "linger.ms", 200);
        var bytes = new ByteArraySerializer();
        try (var producer = new KafkaProducer<>(settings, bytes, bytes)) {
            for (long id = 0; id < records; id++) {
                byte[] trace = HexFormat.of().toHexDigits(DICE.nextLong()).getBytes(US_ASCII);
                byte[] key = schemaId == null
                        ? ("key-" + id).getBytes(US_ASCII)
                        : ByteBuffer.allocate(Long.BYTES).putLong(id).array();
                byte[] value = schemaId == null ? json(id, size) : avro(schemaId, id, size);
                List<Header> headers = List.of(SOURCE, new RecordHeader("trace", trace));
                producer.send(new ProducerRecord<>(topic, null, key, value, headers));
            }
        }
    }

    /** Its keys are out of order and spaced, so that `variant` has work to do. */
    private static byte[] json(long id, int size) {
        byte[] end = ("\", \"id\": " + id + "}").getBytes(US_ASCII);
        var value = ByteBuffer.allocate(size).put("{\"note\": \"".getBytes(US_ASCII));
        return note(value, value.remaining() - end.length).put(end).array();
    }

    private static byte[] avro(int schemaId, long id, int size) {
        var value = ByteBuffer.allocate(size).put((byte) 0).putInt(schemaId);
        ByteUtils.writeVarlong(id, value);
        int length = value.remaining() - ByteUtils.sizeOfVarint(value.remaining());
        ByteUtils.writeVarint(length, value);
        return note(value, length).array();
    }

    private static ByteBuffer note(ByteBuffer value, int length) {
        return value.put(PROSE, DICE.nextInt(PROSE.length - length), length);
    }

    /** Random words of a small vocabulary, which compress about as text does. */
    private static byte[] prose(int length) {
        String[] words = new String[2000];
        for (int index = 0; index < words.length; index++) {
            words[index] = Long.toString(DICE.nextLong() >>> 1 | 1L << 60, 36).substring(2, 5 + index % 8);
        }
        var text = new StringBuilder();
        while (text.length() < length) {
            text.append(words[DICE.nextInt(words.length)]).append(' ');
        }
        return text.toString().getBytes(US_ASCII);
    }
}
