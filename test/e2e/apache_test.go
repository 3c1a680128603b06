//go:build kafka

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// sharedApache returns the shared cluster where that is Apache Kafka, and else starts one.
func sharedApache(t *testing.T) *testservers.Kafka {
	t.Helper()
	if shared := testservers.SharedKafka(t); shared.Fake == nil {
		return shared
	}
	return testservers.NewKafka(t, testservers.KafkaOptions{Apache: true})
}

// readAll returns what partition 0 holds, up to the record at an offset.
func readAll(t *testing.T, env *harness.Env, last int64) (records []*kgo.Record) {
	t.Helper()
	client := env.NewClient(kgo.ConsumeTopics(env.Topic), kgo.FetchMaxWait(100*time.Millisecond))
	defer client.Close()
	testservers.Eventually(t, "the topic's records", func() bool {
		records = append(records, client.PollFetches(nil).Records()...) //nolint:staticcheck // nil asks for what is buffered
		return len(records) > 0 && records[len(records)-1].Offset >= last
	})
	return records
}

func TestRecordsOfOtherProducersLoadWithEveryCodec(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable, Kafka: sharedApache(t), Route: []string{"columns: {id: key}"}})
	kcat, err := testservers.Kcat.Path(t.Context())
	mustPass(t, err)
	const each = 50
	var codecs []uint8
	for codec, name := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		console, err := env.Kafka.Tool(t.Context(), testservers.ConsoleProducer,
			"--topic", env.Topic, "--compression-codec", name, "--reader-property", "parse.key=true")
		mustPass(t, err)
		for _, producer := range []*exec.Cmd{
			console,
			exec.CommandContext(t.Context(), kcat, "-P", "-b", env.Kafka.Brokers[0], "-t", env.Topic, "-K", "\t", "-X", "compression.codec="+name, "-X", "linger.ms=500"),
		} {
			var lines strings.Builder
			for id := each * len(codecs); id < each*(len(codecs)+1); id++ {
				// The padding makes compression worth the producer's while.
				fmt.Fprintf(&lines, "%d\t{\"v\":\"v%[1]d\"%200s}\n", id, "")
			}
			producer.Stdin = strings.NewReader(lines.String())
			if out, err := producer.CombinedOutput(); err != nil {
				t.Fatalf("%s with %s: %v\n%s", filepath.Base(producer.Path), name, err, out)
			}
			codecs = append(codecs, uint8(codec))
		}
	}
	for i, r := range readAll(t, env, int64(each*len(codecs)-1)) {
		if got := r.Attrs.CompressionType(); got != codecs[i/each] {
			t.Fatalf("the record at offset %d has codec %d, want %d", r.Offset, got, codecs[i/each])
		}
	}
	env.Load()
	wantNumberedRows(t, env, each*len(codecs))
}

func TestACompactedLogAndATruncatedOneAreReadToTheirEnds(t *testing.T) {
	t.Parallel()
	cluster := testservers.NewKafka(t, testservers.KafkaOptions{Apache: true, Local: true, Properties: map[string]string{"log.cleaner.backoff.ms": "100"}})

	t.Run("compacted up to an open transaction", func(t *testing.T) {
		env := harness.New(t, harness.Options{SQL: numberedTable, Kafka: cluster})
		env.Topic = testservers.Name(t)
		env.Routes = nil
		env.AddRoute(env.Topic, "t")
		mustPass(t, cluster.CreateTopic(t.Context(), env.Topic, 1, map[string]*string{
			"cleanup.policy": new("compact"), "segment.ms": new("1"), "min.cleanable.dirty.ratio": new("0"),
		}))
		// A later timestamp rolls the segment.
		at := time.Now().Add(-time.Minute)
		keyed := func(key, value string) *kgo.Record {
			at = at.Add(time.Second)
			return &kgo.Record{Topic: env.Topic, Key: []byte(key), Value: []byte(value), Timestamp: at}
		}
		rows := numberedRecords(0, 3)
		for _, r := range []*kgo.Record{keyed("a", rows[0]), keyed("b", `{"id":9}`), keyed("b", rows[1])} {
			env.ProduceRecords(r)
		}
		endAborted := openTransaction(t, env, keyed("c", `{"id":8}`), keyed("c", `{"id":7}`))
		endOpen := openTransaction(t, env, keyed("d", rows[2]))
		endAborted(kgo.TryAbort)
		testservers.Eventually(t, "compaction to leave offsets 0 and 2 below the transaction", func() bool {
			return len(readAll(t, env, 5)) == 3
		})

		env.Load()
		wantNumberedRows(t, env, 2)
		if got := env.Committed(env.Topic, 0); got != 5 {
			t.Errorf("committed %d, want 5", got)
		}
		endOpen(kgo.TryCommit)
		waitStable(t, env, 8)
		env.Load()
		wantNumberedRows(t, env, 3)
	})

	t.Run("truncated under a running member", func(t *testing.T) {
		env := harness.New(t, harness.Options{SQL: numberedTable, Kafka: cluster})
		env.Set("kafka.session_timeout", "2m")
		broker := cluster.Nodes[0]
		segment := filepath.Join(broker.Dir, "data", env.Topic+"-0", "00000000000000000000.log")
		env.Produce(numberedRecords(0, 4)...)
		flushed, err := os.Stat(segment)
		mustPass(t, err)
		env.Produce(numberedRecords(4, 8)...)
		member := env.Serve()
		env.WaitCommitted()

		// The broker loses its tail, as after a power cut, and other records take those offsets.
		member.Freeze()
		mustPass(t, broker.Kill())
		mustPass(t, os.Truncate(segment, flushed.Size()))
		mustPass(t, broker.Restart(t.Context()))
		env.Client = env.NewClient()
		env.Produce(numberedRecords(8, 14)...)
		member.Thaw()
		wantRange(member.Process, kafkaTruncated, 4, 8)
		waitRowCount(env, 14)
		wantNumberedRows(t, env, 14)
		member.WaitMetric(1, "oncesink_rewinds_total", `cause="kafka"`)
		member.WaitMetric(0, "oncesink_rewinds_total", `cause="postgres"`)
	})
}
