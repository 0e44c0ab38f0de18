<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>com.github.copilotd</groupId>
    <artifactId>copilotd-parent</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>copilotd-conformance</artifactId>
  <description>The driver through which the conformance suite uses the client.</description>

  <dependencies>
    <dependency>
      <groupId>com.github.copilotd</groupId>
      <artifactId>copilotd-client</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>io.opentelemetry</groupId>
      <artifactId>opentelemetry-api</artifactId>
      <version>${opentelemetry.version}</version>
    </dependency>
  </dependencies>

  <build>
    <finalName>driver</finalName>
    <sourceDirectory>src</sourceDirectory>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <executions>
          <execution>
            <phase>package</phase>
            <goals>
              <goal>build-classpath</goal>
            </goals>
            <configuration>
              <outputFile>${project.build.directory}/classpath</outputFile>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
