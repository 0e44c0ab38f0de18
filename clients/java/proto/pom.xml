<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>com.github.copilotd</groupId>
    <artifactId>copilotd-parent</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>copilotd-proto</artifactId>
  <description>The messages and gRPC stubs of copilotd, generated from its contract.</description>

  <properties>
    <!-- The Makefile keeps this module's build in a cache, and says when it is there already. -->
    <proto.directory>${project.basedir}/target</proto.directory>
    <proto.built>false</proto.built>
    <proto.packages>options,runtime,v1</proto.packages>
    <checkstyle.skip>true</checkstyle.skip>
  </properties>

  <dependencies>
    <dependency>
      <groupId>com.google.protobuf</groupId>
      <artifactId>protobuf-java</artifactId>
      <version>${protobuf.version}</version>
    </dependency>
    <dependency>
      <groupId>io.grpc</groupId>
      <artifactId>grpc-protobuf</artifactId>
      <version>${grpc.version}</version>
    </dependency>
    <dependency>
      <groupId>io.grpc</groupId>
      <artifactId>grpc-stub</artifactId>
      <version>${grpc.version}</version>
    </dependency>
    <!-- The contract imports buf.validate. Generating its classes here would clash with this artifact's. -->
    <dependency>
      <groupId>build.buf</groupId>
      <artifactId>protovalidate</artifactId>
      <version>1.3.0</version>
    </dependency>
  </dependencies>

  <build>
    <directory>${proto.directory}</directory>
    <plugins>
      <plugin>
        <groupId>io.github.ascopes</groupId>
        <artifactId>protobuf-maven-plugin</artifactId>
        <version>3.10.3</version>
        <configuration>
          <skip>${proto.built}</skip>
          <protocVersion>${protobuf.version}</protocVersion>
          <sourceDirectories>
            <sourceDirectory>${project.basedir}/../../../proto</sourceDirectory>
          </sourceDirectories>
          <includes>
            <include>copilotd/{${proto.packages}}/**</include>
          </includes>
          <embedSourcesInClassOutputs>false</embedSourcesInClassOutputs>
          <ignoreProjectDependencies>true</ignoreProjectDependencies>
          <importDependencies>
            <importDependency>
              <groupId>com.google.protobuf</groupId>
              <artifactId>protobuf-java</artifactId>
              <version>${protobuf.version}</version>
            </importDependency>
          </importDependencies>
          <binaryMavenPlugins>
            <binaryMavenPlugin>
              <groupId>io.grpc</groupId>
              <artifactId>protoc-gen-grpc-java</artifactId>
              <version>${grpc.version}</version>
            </binaryMavenPlugin>
          </binaryMavenPlugins>
        </configuration>
        <executions>
          <execution>
            <goals>
              <goal>generate</goal>
            </goals>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <configuration combine.self="override">
          <skipMain>${proto.built}</skipMain>
          <proc>none</proc>
        </configuration>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <profile>
      <id>rpc</id>
      <properties>
        <proto.packages>options,rpc,runtime,v1</proto.packages>
      </properties>
    </profile>
  </profiles>
</project>
