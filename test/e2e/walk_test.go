//go:build kafka

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// releasedBinaryDir unpacks this platform's archive outside the checkout.
func releasedBinaryDir(t *testing.T) string {
	dir := t.TempDir()
	name := "oncesink_walk_" + runtime.GOOS + "_" + runtime.GOARCH
	for _, args := range [][]string{
		{"make", "-C", "../..", "dist", "VERSION=walk", "DIST=" + dir + "/dist", "PLATFORMS=" + runtime.GOOS + "/" + runtime.GOARCH},
		{"tar", "-C", dir, "-xzf", filepath.Join(dir, "dist", name+".tar.gz")},
	} {
		if out, err := exec.CommandContext(t.Context(), args[0], args[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", args, err, out)
		}
	}
	return filepath.Join(dir, name)
}

// Each sh block must succeed, and print the lines of the text block after it in their order.
func TestGettingStartedWorksWithAReleasedBinary(t *testing.T) {
	page, err := os.ReadFile("../../docs/getting-started.md")
	if err != nil {
		t.Fatal(err)
	}
	path := []string{releasedBinaryDir(t)}
	for _, program := range []testservers.Program{testservers.Kcat, {Name: "psql", Apt: "postgresql-client", Conda: "postgresql"}} {
		found, err := program.Path(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		path = append(path, filepath.Dir(found))
	}
	env := harness.New(t, harness.Options{Kafka: testservers.NewKafka(t, testservers.KafkaOptions{
		Apache: true, Properties: map[string]string{"auto.create.topics.enable": "true"},
	})})
	blocks := regexp.MustCompile("(?s)```(sh|text)\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	exports := strings.NewReplacer("localhost:9092", env.Kafka.Brokers[0], "postgres://localhost/shop", "'"+env.DatabaseURL+"'").Replace(blocks[0][2])
	dir, output := t.TempDir(), ""
	for _, block := range blocks[1:] {
		if block[1] == "sh" {
			result := harness.Start(t, harness.Command{
				Binary: "/bin/sh", Args: []string{"-ec", exports + block[2]}, Dir: dir,
				Environ: []string{"PATH=" + strings.Join(append(path, os.Getenv("PATH")), ":")},
			}).Wait().WantStatus(0)
			output = result.Stdout
			t.Logf("%s\n%s", block[2], output)
			continue
		}
		for line := range strings.SplitSeq(strings.ReplaceAll(block[2], "…", ""), "\n") {
			var found bool
			if _, output, found = strings.Cut(output, line); !found {
				t.Fatalf("the page shows %q, which was not printed", line)
			}
		}
	}
	env.WantRows("select order_id from orders order by 1", "A-1", "A-2", "A-3", "A-4")
	env.WantRows("select count(*) from oncesink.dead_letters", "0")
}
