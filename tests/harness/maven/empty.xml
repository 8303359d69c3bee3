<!-- Maven wants a project even to copy a single file. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>kafka2pulsar.tests</groupId>
  <artifactId>empty</artifactId>
  <version>0</version>
</project>
