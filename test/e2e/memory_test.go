package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// The tests in this file keep to one bound, and need no table of the records' size: a field that fills no column is read all the same.
const (
	memoryBoundMiB = 256
	idsOnlyTable   = "create table t(id int primary key)"
)

// filler sends records with rising ids to a topic's partitions in turn.
type filler struct {
	env        *harness.Env
	partitions int
	sent       int
}

// send produces n records, whose padding comes from pad, and waits for them after every perFlush.
func (f *filler) send(n, perFlush int, pad func() string) {
	var records []*kgo.Record
	for i := range n {
		value := fmt.Appendf(nil, `{"id":%d%s}`, f.sent, pad())
		records = append(records, &kgo.Record{Partition: int32(f.sent % f.partitions), Value: value})
		if f.sent++; len(records) == perFlush || i == n-1 {
			f.env.ProduceRecords(records...)
			records = nil
		}
	}
}

func randomPadding(size int) func() string {
	return func() string {
		noise := make([]byte, size*3/4)
		_, _ = rand.Read(noise) // it never fails
		return `,"pad":"` + base64.StdEncoding.EncodeToString(noise) + `"`
	}
}

func evenPadding(size int) func() string {
	padding := `,"pad":"` + strings.Repeat("x", size) + `"`
	return func() string { return padding }
}

func wantWithinMemoryBound(t *testing.T, what string, peakMiB int) {
	t.Helper()
	if t.Logf("%s: peak memory %d MiB", what, peakMiB); peakMiB > memoryBoundMiB {
		t.Errorf("%s: the bound is %d MiB", what, memoryBoundMiB)
	}
}

// loadAll runs a member until the table has so many rows.
func loadAll(t *testing.T, env *harness.Env, rows int, topics ...string) {
	t.Helper()
	member := env.Start()
	env.WaitCommitted(topics...)
	if harness.MeasuresMemory() {
		wantWithinMemoryBound(t, "run", member.PeakMiB())
	}
	member.Stop()
	env.WantRows("select count(*) from t", fmt.Sprint(rows))
}

// runToEnd runs a command, which must succeed within the bound.
func runToEnd(t *testing.T, env *harness.Env, args ...string) {
	t.Helper()
	command := env.Command(args...)
	if harness.MeasuresMemory() {
		wantWithinMemoryBound(t, args[0], command.PeakMiBAtEnd())
	}
	command.Wait().WantStatus(0)
}

func TestMemoryIsBoundedWhenRecordsSuddenlyCompressWell(t *testing.T) {
	t.Parallel()
	for name, codec := range map[string]kgo.CompressionCodec{
		"gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	} {
		t.Run(name, func(t *testing.T) {
			env := harness.New(t, harness.Options{SQL: idsOnlyTable})
			env.Client = env.NewClient(kgo.ProducerBatchCompression(codec))
			f := filler{env: env, partitions: 1}
			f.send(enoughToFillMemory(3000), 90, randomPadding(10_000))
			f.send(enoughToFillMemory(10_000), 90, evenPadding(100_000))
			loadAll(t, env, f.sent)
			if name == "zstd" { // it shrinks them most
				runToEnd(t, env, "verify")
				runToEnd(t, env, "replay", "--from", "earliest")
				runToEnd(t, env, "check")
			}
		})
	}
}

func TestMemoryIsBoundedWhenEveryBrokerHasLargeBatches(t *testing.T) {
	t.Parallel()
	const brokers = 12
	for name, load := range map[string]struct {
		codec                         kgo.CompressionCodec
		batchBytes, records, perFlush int
		pad                           func() string
	}{
		"compressed": {kgo.ZstdCompression(), 17 << 20, 720, 15 * brokers, evenPadding(1 << 20)},
		"tiny":       {kgo.NoCompression(), 1_000_000, 1_200_000, 50_000 * brokers, func() string { return "" }},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := testservers.NewKafka(t, testservers.KafkaOptions{Nodes: brokers})
			env := harness.New(t, harness.Options{SQL: idsOnlyTable, Partitions: brokers, Kafka: cluster})
			for p := range int32(brokers) {
				mustPass(t, cluster.Fake.MoveTopicPartition(env.Topic, p, p))
			}
			env.Set("redis", nil)
			env.Client = env.NewClient(kgo.ProducerBatchCompression(load.codec), kgo.ProducerBatchMaxBytes(int32(load.batchBytes)),
				kgo.ProducerLinger(time.Second), kgo.MaxBufferedRecords(load.perFlush))
			f := filler{env: env, partitions: brokers}
			f.send(enoughToFillMemory(300), 30, randomPadding(100_000))
			f.send(enoughToFillMemory(load.records), load.perFlush, load.pad)
			loadAll(t, env, f.sent)
		})
	}
}

func TestMemoryIsBoundedWithBatchesNearTheirLimit(t *testing.T) {
	t.Parallel()
	for name, codec := range map[string]kgo.CompressionCodec{"gzip": kgo.GzipCompression(), "lz4": kgo.Lz4Compression()} {
		t.Run(name, func(t *testing.T) {
			env := harness.New(t, harness.Options{SQL: idsOnlyTable})
			env.Client = env.NewClient(kgo.ProducerBatchCompression(codec), kgo.ProducerBatchMaxBytes(64<<20), kgo.ProducerLinger(time.Second))
			f := filler{env: env, partitions: 1}
			f.send(enoughToFillMemory(3600), 600, evenPadding(100_000))
			loadAll(t, env, f.sent)
		})
	}
}

func TestMemoryIsBoundedWith200Topics(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: idsOnlyTable, Kafka: testservers.NewKafka(t, testservers.KafkaOptions{Nodes: 3})})
	env.Client = env.NewClient(kgo.ProducerBatchCompression(kgo.Lz4Compression()))
	env.Routes = [][]string{{"topic_pattern: '.*'", "table: t"}}
	f := filler{env: env, partitions: 1}
	var topics []string
	for range enoughToFillMemory(200) {
		env.Topic = env.NewTopic(1)
		topics = append(topics, env.Topic)
		f.send(300, 100, evenPadding(10_000))
	}
	// While nothing can be written, every topic asks for its share.
	release := env.Hold("lock table t in share mode")
	time.AfterFunc(4*time.Second, release)
	loadAll(t, env, f.sent, topics...)
}
