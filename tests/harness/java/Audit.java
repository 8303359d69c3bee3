import static java.nio.charset.StandardCharsets.US_ASCII;

import java.util.ArrayList;
import java.util.BitSet;
import java.util.HashMap;
import java.util.List;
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
    private final BitSet repeats = new BitSet();
    private final BitSet late = new BitSet();
    private int repeated;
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
            repeats.set(number);
        } else {
            seen.set(number);
            if (highest.merge(new Lane(source, partition), number, Math::max) > number) {
                late.set(number);
            }
        }
    }

    Map<String, Object> result() {
        var lost = (BitSet) seen.clone();
        lost.flip(0, sent);
        return Map.of(
                "lost", lost.cardinality(),
                "repeated", repeated,
                "reordered", late.cardinality(),
                "foreign", foreign,
                "where", Map.of("lost", clusters(lost), "repeated", clusters(repeats), "reordered", clusters(late)));
    }

    /** The first number of each run of nearby ones, which points to the fault behind them. */
    private static List<Integer> clusters(BitSet numbers) {
        var starts = new ArrayList<Integer>();
        int previous = Integer.MIN_VALUE;
        for (int number = numbers.nextSetBit(0); number >= 0; number = numbers.nextSetBit(number + 1)) {
            if (number > previous + 1000) {
                starts.add(number);
            }
            previous = number;
        }
        return starts;
    }
}
