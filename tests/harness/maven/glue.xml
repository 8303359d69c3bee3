<!-- AWS Glue's serializers. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>kafka2pulsar.tests</groupId>
  <artifactId>glue</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>software.amazon.glue</groupId>
      <artifactId>schema-registry-serde</artifactId>
      <version>${server.version}</version>
    </dependency>
  </dependencies>
</project>
