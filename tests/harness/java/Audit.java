import static java.nio.charset.StandardCharsets.US_ASCII;

import java.util.BitSet;
import java.util.HashMap;
import java.util.Map;

/**
 * Counts what happened to records whose values start `[number,source,`. Numbers run from 0, and a
 * source is one Kafka partition. It trusts nothing that the bridge adds to a message.
 */
final class Audit {
    private record Lane(int source, int partition) {}

    private final int sent;
    private final BitSet seen = new BitSet();
    private final Map<Lane, Integer> highest = new HashMap<>();
    private int repeated;
    private int reordered;
    private int foreign;

    Audit(int sent) {
        this.sent = sent;
    }

    void see(byte[] value, int partition) {
        int number;
        int source;
        try {
            String[] fields = new String(value, 1, Math.min(value.length - 1, 32), US_ASCII).split(",");
            number = Integer.parseInt(fields[0]);
            source = Integer.parseInt(fields[1]);
        } catch (RuntimeException notNumbered) {
            foreign++;
            return;
        }
        if (number < 0 || number >= sent) {
            foreign++;
        } else if (seen.get(number)) {
            repeated++;
        } else {
            seen.set(number);
            if (highest.merge(new Lane(source, partition), number, Math::max) > number) {
                reordered++;
            }
        }
    }

    Map<String, Integer> result() {
        int lost = sent - seen.cardinality();
        return Map.of("lost", lost, "repeated", repeated, "reordered", reordered, "foreign", foreign);
    }
}
