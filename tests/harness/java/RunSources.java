import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.dataformat.yaml.YAMLFactory;
import java.io.File;
import org.apache.pulsar.common.io.SinkConfig;
import org.apache.pulsar.common.io.SourceConfig;
import org.apache.pulsar.functions.LocalRunner;

/** Runs Pulsar IO sources and sinks as `localrun` does, but many in one JVM: `RunSources URL FILE...`. */
public final class RunSources {
    public static void main(String[] arguments) throws Exception {
        var yaml = new ObjectMapper(new YAMLFactory());
        String authority = System.getProperty("authority");
        for (int index = 1; index < arguments.length; index++) {
            if (yaml.readTree(new File(arguments[index])).has("inputs")) {
                SinkConfig sink = yaml.readValue(new File(arguments[index]), SinkConfig.class);
                sink.setArchive(null);
                sink.setClassName("org.apache.pulsar.io.kafka.KafkaBytesSink");
                LocalRunner.builder().brokerServiceUrl(arguments[0]).sinkConfig(sink).build().start(false);
                continue;
            }
            SourceConfig source = yaml.readValue(new File(arguments[index]), SourceConfig.class);
            // The archive's classes are on the class path, so that each source need not load them.
            source.setArchive(null);
            if (source.getClassName() == null) {
                source.setClassName("org.apache.pulsar.io.kafka.KafkaBytesSource");
            }
            LocalRunner.builder()
                    .brokerServiceUrl(arguments[0])
                    .useTls(authority != null)
                    .tlsTrustCertFilePath(authority)
                    .sourceConfig(source)
                    .build()
                    .start(false);
        }
        Thread.currentThread().join();
    }
}
