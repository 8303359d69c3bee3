import com.amazonaws.services.schemaregistry.serializers.GlueSchemaRegistryKafkaSerializer;
import com.amazonaws.services.schemaregistry.serializers.json.JsonDataWithSchema;
import com.google.protobuf.DescriptorProtos.FileDescriptorProto;
import com.google.protobuf.Descriptors.Descriptor;
import com.google.protobuf.Descriptors.FileDescriptor;
import com.google.protobuf.DynamicMessage;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.Map;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.io.DecoderFactory;

/**
 * Serializes with AWS Glue's library, for the registry at the URL given.
 *
 * <p>Each line has, between tabs: a schema's name, a format, a compression, a schema and a value.
 * For Protobuf those are a file's descriptor, and a message's name and bytes. Prints base64.
 */
public class WriteGlue {
  public static void main(String[] arguments) throws Exception {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line : input.lines().toList()) {
      String[] parts = line.split("\t", -1);
      var serializer = new GlueSchemaRegistryKafkaSerializer();
      serializer.configure(
          Map.of(
              "region", "eu-west-1",
              "endpoint", arguments[0],
              "schemaAutoRegistrationEnabled", true,
              "registry.name", "tests",
              "dataFormat", parts[1],
              "compression", parts[2]),
          false);
      Object value =
          switch (parts[1]) {
            case "AVRO" -> avro(new Schema.Parser().parse(parts[3]), parts[4]);
            case "JSON" -> JsonDataWithSchema.builder(parts[3], parts[4]).build();
            default -> protobuf(parts[3], parts[4], parts[5]);
          };
      System.out.println(Base64.getEncoder().encodeToString(serializer.serialize(parts[0], value)));
    }
    System.exit(0);
  }

  private static Object avro(Schema schema, String json) throws Exception {
    return new GenericDatumReader<>(schema).read(null, DecoderFactory.get().jsonDecoder(schema, json));
  }

  private static Object protobuf(String descriptor, String name, String bytes) throws Exception {
    var proto = FileDescriptorProto.parseFrom(Base64.getDecoder().decode(descriptor));
    var imports = new FileDescriptor[] {additionalTypes.Decimals.getDescriptor()};
    String[] path = name.split("[.]");
    Descriptor type = FileDescriptor.buildFrom(proto, imports).findMessageTypeByName(path[0]);
    type = path.length > 1 ? type.findNestedTypeByName(path[1]) : type;
    return DynamicMessage.parseFrom(type, Base64.getDecoder().decode(bytes));
  }
}
