<?xml version="1.0" encoding="UTF-8"?>
<!-- Built once for each profile, into the directory that -Doutput names. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>gimbal</groupId>
  <artifactId>compat-classic</artifactId>
  <version>0</version>

  <properties>
    <maven.compiler.release>17</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <output>${project.basedir}/target</output>
    <sources>src</sources>
  </properties>

  <profiles>
    <profile>
      <id>java4</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-tools</artifactId>
          <version>4.9.8</version>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>java5</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-tools</artifactId>
          <version>5.5.1</version>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>spring</id>
      <properties>
        <sources>spring</sources>
      </properties>
      <dependencies>
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-spring-boot-starter</artifactId>
          <version>2.3.6</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>

  <build>
    <directory>${output}</directory>
    <sourceDirectory>${sources}</sourceDirectory>
    <defaultGoal>compiler:compile dependency:copy-dependencies</defaultGoal>
    <plugins>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.14.1</version>
        <configuration>
          <compilerArgs>
            <!-- The two that are left out tell of the libraries' jars. -->
            <arg>-Xlint:all,-classfile,-path</arg>
            <arg>-proc:none</arg>
            <arg>-Werror</arg>
          </compilerArgs>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
      </plugin>
    </plugins>
  </build>
</project>
