package workload

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Stream describes the records of a topic. Equal streams have equal records.
type Stream struct {
	Shape   *Shape
	Format  Format
	Records int
	// Duplicates is the share of the records that repeat an earlier one. Half are a
	// producer's retries of what it has just sent, and half come back much later.
	Duplicates float64
	// Bad is the share of the rows that have the Flaw.
	Bad  float64
	Flaw Flaw

	// Partitions is the number in each topic.
	Partitions int
	// Scattered sends a duplicate to any partition, not to its original's.
	Scattered bool
}

// Flaw is what is wrong with a bad row's amount. Only plain JSON can carry one.
type Flaw int

// The flaws.
const (
	NotANumber Flaw = iota + 1
	Negative
)

// The salts keep the choices made from one number independent of each other.
const (
	saltRow = iota + 1
	saltBad
	saltPlace
	saltShare
)

// scatter is SplitMix64's mixing step.
func scatter(n int, salt uint64) uint64 {
	x := (uint64(n)<<3 | salt) * 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func chosen(n int, salt uint64, share float64) bool {
	return float64(scatter(n, salt)>>11)/(1<<53) < share
}

// Distinct returns the number of different keys. Their rows are numbered from
// zero, in the order of their first records.
func (s Stream) Distinct() int { return max(1, s.Records-int(float64(s.Records)*s.Duplicates)) }

// BadRecords counts the records that have the flaw, duplicates included.
func (s Stream) BadRecords() (n int) {
	for _, id := range s.ids() {
		if s.bad(id) {
			n++
		}
	}
	return n
}

func (s Stream) bad(id int) bool { return chosen(id, saltBad, s.Bad) }

// longestRepeat is the most records that are sent again together.
const longestRepeat = 64

// ids yields each record's position and the number of its row.
func (s Stream) ids() iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		random := rand.New(rand.NewPCG(1, 2))
		distinct := s.Distinct()
		fresh, repeats := 0, s.Records-distinct
		for at := 0; at < s.Records; {
			first, n := fresh, 1+random.IntN(longestRepeat)
			if fresh == 0 || random.IntN(s.Records-at) >= repeats {
				n = min(n, distinct-fresh)
				fresh += n
			} else {
				n = min(n, repeats, fresh)
				repeats -= n
				if first = fresh - n; random.IntN(2) == 0 {
					first = random.IntN(first + 1)
				}
			}
			for id := first; id < first+n; id++ {
				if !yield(at, id) {
					return
				}
				at++
			}
		}
	}
}

// All yields the records, with their topics and partitions set. A key keeps to one of the topics.
func (s Stream) All(topics ...string) iter.Seq[*kgo.Record] {
	return func(yield func(*kgo.Record) bool) {
		row, encode := make([]cell, len(s.Shape.columns)), s.encoder()
		var value []byte
		for at, id := range s.ids() {
			s.Shape.draw(row, id)
			var flaw Flaw
			if s.bad(id) {
				flaw = s.Flaw
			}
			value = encode(value[:0], row, flaw)
			size := len(value)
			value = appendPlain(value, s.Shape.columns[s.Shape.keyColumns-1].kind, row[s.Shape.keyColumns-1])
			both := append([]byte(nil), value...)

			place := scatter(id, saltPlace)
			topic := topics[place>>32%uint64(len(topics))]
			if s.Scattered {
				place = scatter(at, saltPlace)
			}
			if !yield(&kgo.Record{Topic: topic, Partition: int32(uint32(place) % uint32(s.Partitions)), Key: both[size:], Value: both[:size]}) {
				return
			}
		}
	}
}

// producerBatch is the size of a producer's batch before compression.
const producerBatch = 64 << 10

// NewProducer returns a client that sends records to the partitions that they
// name, in lz4 batches of 64 KiB or of one larger record.
func (s Stream) NewProducer(brokers []string, options ...kgo.Opt) (*kgo.Client, error) {
	batch := producerBatch
	for record := range s.All("") {
		batch = max(batch, len(record.Value)*11/10)
		break
	}
	return kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(brokers...), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.Lz4Compression()), kgo.ProducerBatchMaxBytes(int32(batch)),
		kgo.MaxBufferedRecords(200_000), kgo.MaxBufferedBytes(64 << 20),
	}, options...)...)
}

// Produce sends the whole stream to topics that exist.
func (s Stream) Produce(ctx context.Context, brokers []string, topics ...string) error {
	// The linger lets batches fill, however many partitions share the stream.
	client, err := s.NewProducer(brokers, kgo.ProducerLinger(time.Second))
	if err != nil {
		return err
	}
	defer client.Close()
	sent := kgo.AbortingFirstErrPromise(client)
	for record := range s.All(topics...) {
		if ctx.Err() != nil {
			break
		}
		client.Produce(ctx, record, sent.Promise())
	}
	if err := errors.Join(client.Flush(ctx), sent.Err(), ctx.Err()); err != nil {
		return fmt.Errorf("produce: %w", err)
	}
	return nil
}
