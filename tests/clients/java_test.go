//go:build polyglot

package clients_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/copilotd/copilotd/tests/harness"
)

func init() { libraries = append(libraries, library{name: "java", dir: "java"}) }

// Idioms.java checks what the driver's protocol cannot ask for, such as interruption.
func TestJavaIdioms(t *testing.T) {
	t.Parallel()
	build(t, "java", "driver")
	address := startProxy(t, startService(t).daemon).Addr().String()
	run(t, ".", "env", "DRIVER_CLASS=Idioms", clientsPath(t, "java", "conformance", "run"), address, token)
}

// javaProject takes what others publish from the usual local repository, if it is there.
const javaProject = `<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>example</groupId><artifactId>example</artifactId><version>1</version>
  <repositories><repository>%[1]s</repository></repositories>
  <pluginRepositories><pluginRepository>%[1]s</pluginRepository></pluginRepositories>
  <dependencies>%[2]s</dependencies>
</project>`

const javaCache = `<id>cache</id><url>file://${user.home}/.m2/repository</url>
  <releases><checksumPolicy>ignore</checksumPolicy></releases>`

// The package goes into a local repository of the test's own, and the README's dependency must bring all that its
// example needs. That leaves out OpenTelemetry, which is optional.
func TestJavaPackageRunsItsReadmeExample(t *testing.T) {
	t.Parallel()
	build(t, "java", "package")
	dir := t.TempDir()
	harness.Try(0, os.CopyFS(filepath.Join(dir, "repository"), os.DirFS(clientsPath(t, "java", "dist")))).Must(t)
	readme := harness.Try(os.ReadFile(clientsPath(t, "java", "README.md"))).Must(t)
	dependency := regexp.MustCompile(`(?s)<dependency>.*?</dependency>`).Find(readme)
	for name, text := range map[string]string{
		"pom.xml":      fmt.Sprintf(javaProject, javaCache, dependency),
		"Example.java": readmeExample(t, "java", "java", 20),
	} {
		harness.Try(0, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)).Must(t)
	}
	const quickJVM = "-XX:TieredStopAtLevel=1"
	run(t, dir, "env", "MAVEN_OPTS="+quickJVM+" "+os.Getenv("MAVEN_OPTS"), "mvn", "--batch-mode", "--quiet", "-Dmaven.repo.local=repository",
		"org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath", "-Dmdep.outputFile=classpath")
	classpath := harness.Try(os.ReadFile(filepath.Join(dir, "classpath"))).Must(t)
	wantToolResult(t, run(t, dir, "java", quickJVM, "-cp", string(classpath), "Example.java"), "sunny")
}
