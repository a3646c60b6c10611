<?xml version="1.0" encoding="UTF-8"?>
<!-- Only fetches the jars of one profile, into the directory that -Doutput names. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>gimbal</groupId>
  <artifactId>compat-differential</artifactId>
  <version>0</version>

  <properties>
    <output>${project.basedir}/target</output>
  </properties>

  <profiles>
    <!-- -Dclassic names the version of the classic client. -->
    <profile>
      <id>clients</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-tools</artifactId>
          <version>${classic}</version>
          <exclusions>
            <!-- The gRPC client has its own classes of the same names. -->
            <exclusion>
              <groupId>org.apache.rocketmq</groupId>
              <artifactId>rocketmq-proto</artifactId>
            </exclusion>
          </exclusions>
        </dependency>
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-client-java</artifactId>
          <version>5.2.2</version>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>servers</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-namesrv</artifactId>
          <version>5.5.1</version>
        </dependency>
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-proxy</artifactId>
          <version>5.5.1</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>

  <build>
    <directory>${output}</directory>
    <defaultGoal>dependency:copy-dependencies</defaultGoal>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
      </plugin>
    </plugins>
  </build>
</project>
