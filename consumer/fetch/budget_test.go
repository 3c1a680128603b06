package fetch

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/internal/position"
	"oncesink/test/testservers"
)

// These tests pin what the budget and the order of topics rely on in franz-go.

// everyOther refuses every other Kafka batch.
type everyOther struct{ calls int }

func (d *everyOther) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if d.calls++; d.calls%2 == 1 {
		return nil, errOverBudget
	}
	return kgo.DefaultDecompressor().Decompress(src, codec)
}

func TestTheClientFetchesAgainWhatTheDecompressorRefuses(t *testing.T) {
	r := newFetchRig(t)
	compressing := r.client(kgo.ProducerBatchCompression(kgo.GzipCompression()))
	plain := r.client(kgo.ProducerBatchCompression(kgo.NoCompression()))
	// An uncompressed batch must not carry the position past a refused one.
	for i, producer := range []*kgo.Client{compressing, plain, compressing, compressing, plain} {
		r.produce(producer, strings.Repeat(string(rune('a'+i)), 1000))
	}
	consumer := r.client(kgo.ConsumeTopics(rigTopic), kgo.WithDecompressor(new(everyOther)))
	got, refusals := "", 0
	for len(got) < 5 && !strings.HasSuffix(got, "e") {
		fetches := consumer.PollFetches(t.Context())
		if err := fetches.Err(); errors.Is(err, errOverBudget) {
			refusals++
		} else {
			r.must(err)
		}
		fetches.EachRecord(func(record *kgo.Record) { got += string(record.Key) })
	}
	if got != "abcde" || refusals != 1 { // only the refusal of an answer's first batch is reported
		t.Errorf("got %q and %d refusals", got, refusals)
	}
}

func TestAFetchThatExpandsPastItsBudgetIsCutShort(t *testing.T) {
	r := newFetchRig(t)
	const size, records = 60_000, 2000 // each is a Kafka batch, and all fit one early fetch
	producer := r.client(kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	r.produce(producer, slices.Repeat([]string{strings.Repeat("x", size)}, records)...)
	budget := r.fetcher.memory.newBudget(true)
	consumer := r.client(append(budget.options(), kgo.FetchMaxBytes(1<<20), kgo.FetchMaxPartitionBytes(1<<20))...)
	budget.open(consumer)
	defer budget.close()
	consumer.AddConsumeTopics(rigTopic)
	if got := consumer.PollFetches(t.Context()).NumRecords(); got*size < decompressedBytes/2 || (got-1)*size > decompressedBytes {
		t.Errorf("the first fetch has %d of %d records", got, records)
	}
}

func TestAQuietTopicComesBeforeABacklogInEveryFetch(t *testing.T) {
	r := newFetchRig(t)
	const quiet, rounds = "quiet", 4
	r.must(r.cluster.CreateTopic(t.Context(), quiet, 1, nil))
	r.must(r.producer.ProduceSync(t.Context(), &kgo.Record{Topic: quiet}).FirstErr())
	r.produce(r.producer, "a")
	for range rounds {
		order := newTopicOrder()
		order.OnFetchBatchRead(kgo.BrokerMetadata{}, rigTopic, 0, kgo.FetchBatchMetrics{NumRecords: 1})
		start := map[int32]kgo.Offset{0: kgo.NewOffset().At(0)}
		consumer := r.client(kgo.ConsumePreferringLagFn(order.arrange), kgo.DisableFetchSessions(), kgo.FetchMaxBytes(1),
			kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{rigTopic: start, quiet: start}))
		both := []string{rigTopic, quiet}
		consumer.PauseFetchTopics(both...)
		testservers.Eventually(t, "the leaders", func() bool {
			return !slices.ContainsFunc(both, func(topic string) bool {
				leader, _, _ := consumer.PartitionLeader(topic, 0)
				return leader < 0
			})
		})
		time.Sleep(100 * time.Millisecond) // the client assigns partitions just after it learns of them
		consumer.ResumeFetchTopics(both...)
		if first := consumer.PollFetches(t.Context()).Records()[0]; first.Topic != quiet {
			t.Errorf("the first record is of topic %s", first.Topic)
		}
	}
}

func TestARetryThatKeepsFailingLeavesTheOtherCursorsClientAlone(t *testing.T) {
	r := newFetchRig(t)
	r.produce(r.client(kgo.ProducerBatchCompression(kgo.NoCompression())), slices.Repeat([]string{strings.Repeat("x", 2000)}, 20)...)
	r.collect(20, r.start(position.At(19), NoEnd))
	var clients []*poller
	for range 3 {
		held := r.start(position.At(0), NoEnd)
		b := r.queue.take()
		if r.queue.finish(b, errors.ErrUnsupported); b.Flow != held.Flow || b.Advances[0].To.Offset != 1 {
			t.Errorf("a retry read up to %+v", b.Advances[0].To)
		}
		if now := r.pollers(); len(now) != 2 || now[1].lane != retryLane || clients != nil && !slices.Equal(now, clients) {
			t.Errorf("the retries have %d clients, or new ones", len(now)-1)
		}
		clients = r.pollers()
	}
}

func TestDetachedRecordsKeepTheirBytesAndTheirNils(t *testing.T) {
	answer := []byte("keyvalueheader")
	full := &kgo.Record{Key: answer[:3], Value: answer[3:8], Headers: []kgo.RecordHeader{{Value: answer[8:]}}}
	tombstone, empty := &kgo.Record{}, &kgo.Record{Value: answer[:0]}
	detachUncompressed([]*kgo.Record{empty, full, tombstone})
	clear(answer)
	if got := bytes.Join([][]byte{full.Key, full.Value, full.Headers[0].Value}, []byte(" ")); string(got) != "key value header" {
		t.Errorf("got %q", got)
	}
	if tombstone.Value != nil || empty.Value == nil {
		t.Errorf("the tombstone has %#v, and the empty record %#v", tombstone.Value, empty.Value)
	}
}

// counting adds up what a decompressor returns.
type counting struct {
	kgo.Decompressor
	bytes int
}

func (d *counting) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	records, err := d.Decompressor.Decompress(src, codec)
	d.bytes += len(records)
	return records, err
}

func TestAProbeDecompressesLittleOfWhatFollowsItsGap(t *testing.T) {
	r := newFetchRig(t)
	const size, aborted, following = 60_000, 50, 500
	values := slices.Repeat([]string{strings.Repeat("x", size)}, following)
	zstd := kgo.ProducerBatchCompression(kgo.ZstdCompression())
	transaction := r.client(zstd, kgo.TransactionalID(testservers.Name(t)))
	r.must(transaction.BeginTransaction())
	r.produce(transaction, values[:aborted]...)
	r.produce(r.client(zstd), values...)
	r.must(transaction.EndTransaction(t.Context(), kgo.TryAbort))

	d := &r.fetcher.memory.decompressor
	counter := &counting{Decompressor: d.bounded}
	d.bounded = counter
	c := NewCursor(r.newFlow(), position.Checkpoint{}, NoEnd, nil)
	gaps := gapProber{fetcher: r.fetcher, leaders: transaction}
	end, err := gaps.gapEnd(t.Context(), c, 0, aborted+following)
	if end != aborted || err != nil || counter.bytes > aborted*size+2*maxProbeBytes {
		t.Errorf("the gap ends at %d, with %v, after %d bytes", end, err, counter.bytes)
	}
}

func TestDecompressedBatchesShareNoMemoryAndKeepToTheLimit(t *testing.T) {
	const limit = 2 * largestCopy
	f, err := newFetcher(nil, config.Limits{DecompressedBytes: limit}, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Client.Close()
	for _, codec := range []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		compressor, _ := kgo.DefaultCompressor(codec)
		var want, got [][]byte
		for i, size := range []int{100, largestCopy, 100, limit, limit + 1, 100, 100} {
			batch := bytes.Repeat([]byte{byte('a' + i)}, size)
			records, err := f.memory.decompressor.decompress(compressor.Compress(new(bytes.Buffer), batch))
			if errors.Is(err, kgo.ErrMaxDecompress) != (size > limit) {
				t.Fatalf("%v: %d bytes gave %v", codec, size, err)
			} else if err == nil {
				want, got = append(want, batch), append(got, records)
			}
		}
		if !slices.EqualFunc(got, want, bytes.Equal) {
			t.Errorf("%v: a batch has changed", codec)
		}
	}
}
