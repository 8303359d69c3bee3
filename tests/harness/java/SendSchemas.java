import com.google.protobuf.DynamicMessage;
import com.google.protobuf.util.JsonFormat;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.io.DecoderFactory;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.schema.SchemaDefinition;
import org.apache.pulsar.client.impl.schema.ProtobufNativeSchemaUtils;
import org.apache.pulsar.client.impl.schema.generic.GenericProtobufNativeSchema;
import org.apache.pulsar.common.schema.SchemaInfo;
import org.apache.pulsar.common.schema.SchemaType;

/**
 * Sends a message for each line of its input: topic, AVRO or a Protobuf message's name, the schema or
 * the descriptor set in base64, and the value as JSON, with tabs between them. Its argument is the URL.
 */
public class SendSchemas {
    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try (var client = PulsarClient.builder().serviceUrl(arguments[0]).build()) {
            for (String line; (line = input.readLine()) != null; ) {
                String[] parts = line.split("\t");
                if (parts[1].equals("AVRO")) {
                    var avro = new org.apache.avro.Schema.Parser().parse(parts[2]);
                    Object value = new GenericDatumReader<>(avro).read(null, DecoderFactory.get().jsonDecoder(avro, parts[3]));
                    var schema = Schema.AVRO(SchemaDefinition.builder().withJsonDef(parts[2]).build());
                    client.newProducer(schema).topic(parts[0]).create().send(value);
                } else {
                    var type = messageType(Base64.getDecoder().decode(parts[2]), parts[1]);
                    var value = DynamicMessage.newBuilder(type);
                    JsonFormat.parser().merge(parts[3], value);
                    var info = SchemaInfo.builder().name("").type(SchemaType.PROTOBUF_NATIVE)
                            .schema(ProtobufNativeSchemaUtils.serialize(type)).build();
                    var schema = Schema.AUTO_PRODUCE_BYTES(new GenericProtobufNativeSchema(info));
                    client.newProducer(schema).topic(parts[0]).create().send(value.build().toByteArray());
                }
            }
        }
    }

    private static com.google.protobuf.Descriptors.Descriptor messageType(byte[] set, String name) throws Exception {
        var files = new java.util.ArrayList<com.google.protobuf.Descriptors.FileDescriptor>();
        for (var file : com.google.protobuf.DescriptorProtos.FileDescriptorSet.parseFrom(set).getFileList()) {
            files.add(com.google.protobuf.Descriptors.FileDescriptor.buildFrom(
                    file, files.toArray(com.google.protobuf.Descriptors.FileDescriptor[]::new)));
        }
        return files.get(files.size() - 1).findMessageTypeByName(name);
    }
}
