package testservers

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

var (
	// Java is a runtime new enough for Kafka 4.
	Java  = Program{Name: "java", Apt: "default-jre-headless", Conda: "openjdk=21", Check: majorAtLeast(17)}
	maven = Program{Name: "mvn", Apt: "maven", Conda: "maven"}
)

const (
	dependencyPlugin = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1"

	pomFormat = `<project><modelVersion>4.0.0</modelVersion>
<groupId>oncesink</groupId><artifactId>jars</artifactId><version>1</version>
<dependencies>
%s</dependencies></project>
`
	dependencyFormat = "<dependency><groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version></dependency>\n"
)

// Classpath returns a Java class path for Maven artifacts, each written
// group:artifact:version, and all that they need at run time.
func Classpath(ctx context.Context, artifacts ...string) (string, error) {
	dir, err := Jars(ctx, artifacts...)
	return filepath.Join(dir, "*"), err
}

// Jars is Classpath as a folder of jars, such as a Kafka Connect plugin is.
// Maven fills it once, under CacheDir.
func Jars(ctx context.Context, artifacts ...string) (string, error) {
	var dependencies strings.Builder
	for _, artifact := range artifacts {
		parts := strings.Split(artifact, ":")
		if len(parts) != 3 {
			return "", fmt.Errorf("artifact %q is not group:artifact:version", artifact)
		}
		fmt.Fprintf(&dependencies, dependencyFormat, parts[0], parts[1], parts[2])
	}
	pom := fmt.Appendf(nil, pomFormat, &dependencies)
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, fmt.Sprintf("jars-%.6x", sha256.Sum256(pom)))
	unlock, err := lock(dir + ".lock")
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	announce("fetching %s with Maven into %s", strings.Join(artifacts, " "), dir)
	if err := os.WriteFile(dir+".xml", pom, 0o644); err != nil {
		return "", err
	}
	// The folder gets its name only when it is complete.
	partial := dir + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return "", err
	}
	if err := runMaven(ctx, "--file", dir+".xml", dependencyPlugin+":copy-dependencies",
		"-DincludeScope=runtime", "-Dmdep.prependGroupId", "-DoutputDirectory="+partial); err != nil {
		return "", err
	}
	return dir, os.Rename(partial, dir)
}

func runMaven(ctx context.Context, args ...string) error {
	java, err := Java.Path(ctx)
	if err != nil {
		return err
	}
	mvn, err := maven.Path(ctx)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, mvn, append([]string{"--batch-mode", "--quiet"}, args...)...)
	cmd.Env = append(os.Environ(), "PATH="+filepath.Dir(java)+string(os.PathListSeparator)+os.Getenv("PATH"))
	return run(cmd)
}
