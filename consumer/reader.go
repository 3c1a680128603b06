package consumer

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"oncesink/config"
	"oncesink/internal/kafka"
	"oncesink/internal/position"
)

// outagePatience is how long work with an end waits for a server before it gives up.
const outagePatience = time.Minute

var errStalled = fmt.Errorf("no record has arrived for %s", outagePatience)

// Range is the offsets of a partition from From up to, and without, To.
type Range struct {
	Topic     string   `json:"topic"`
	TopicID   [16]byte `json:"-"`
	Partition int32    `json:"partition"`
	From      int64    `json:"from"`
	To        int64    `json:"to"`
}

// Len returns the number of offsets. Not every offset holds a record.
func (r Range) Len() int64 { return max(r.To-r.From, 0) }

// Reader reads ranges of topics outside any group. It needs Kafka alone.
type Reader struct {
	consumer *Consumer
	client   *kgo.Client
}

// NewReader prepares a reader. It does not connect.
func NewReader(cfg *config.Config, log *zap.Logger) (*Reader, error) {
	opts, err := kafka.Options(cfg.Kafka, log)
	if err != nil {
		return nil, misconfigured(err)
	}
	return (&Consumer{cfg: cfg, log: log, kafka: opts}).newReader()
}

func (c *Consumer) newReader() (*Reader, error) {
	client, err := kgo.NewClient(c.kafka...)
	return &Reader{consumer: c, client: client}, err
}

// Close closes the connections.
func (r *Reader) Close() { r.client.Close() }

// Client returns the client for questions to the brokers. It is in no group.
func (r *Reader) Client() *kgo.Client { return r.client }

// Ping checks that a broker answers and accepts the credentials.
func (r *Reader) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()
	return kafka.Ping(ctx, r.client)
}

// Topics returns the routes' topics that exist, and the named ones that do not or are hidden.
func (r *Reader) Topics(ctx context.Context) (existing, missing []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()
	return r.consumer.listTopics(ctx, r.client)
}

// Ranges returns all that can be read of a topic now, in the order of its partitions.
func (r *Reader) Ranges(ctx context.Context, topic string) ([]Range, error) {
	log, err := readWholeLog(ctx, r.client, topic)
	if err != nil {
		return nil, err
	}
	ranges := make([]Range, log.count)
	for id := range log.count {
		ranges[id] = Range{topic, log.id, id, log.partitions[id].start, log.partitions[id].end}
	}
	return ranges, nil
}

// Read hands the ranges' committed records to visit, a batch at a time and each
// partition in order. It ends at the first error, which may be visit's own.
// A partition may have one range at most.
func (r *Reader) Read(ctx context.Context, ranges []Range, visit func([]*kgo.Record) error) error {
	cursors := make([]*cursor, len(ranges))
	for i, rg := range ranges {
		start := position.Checkpoint{Partition: rg.Partition, Position: position.At(rg.From)}
		cursors[i] = newCursor(position.Stream{Topic: rg.Topic, BrokerID: rg.TopicID}, start, rg.To, nil)
	}
	var turn sync.Mutex
	var failure error
	return r.consumer.readToEnd(ctx, cursors, func(_ context.Context, b *batch) error {
		if err := b.awaitPrevious(); err != nil {
			return err
		}
		turn.Lock()
		defer turn.Unlock()
		if failure == nil && len(b.records) > 0 {
			failure = visit(b.records)
		}
		return failure
	})
}

// readToEnd runs a pipeline until every cursor is at its end, one fails, or ctx
// ends. It finishes the batches in hand, so the cursors' positions are final.
func (c *Consumer) readToEnd(ctx context.Context, cursors []*cursor, process func(context.Context, *batch) error) error {
	cursors = slices.DeleteFunc(slices.Clone(cursors), func(c *cursor) bool { return c.start.Offset >= c.end })
	if len(cursors) == 0 {
		return nil
	}
	var busy atomic.Int32
	p, err := c.startPipeline(ctx, func(ctx context.Context, b *batch) error {
		busy.Add(1)
		defer busy.Add(-1)
		return process(ctx, b)
	})
	if err != nil {
		return err
	}
	defer p.drain()
	changed := newSignal()
	for _, c := range cursors {
		c.notify = func(bool) { changed.send() }
	}
	p.start(cursors...)
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(outagePatience):
			// The client retries lost brokers for ever, and in silence.
			if busy.Load() == 0 {
				return blame(Kafka, errStalled)
			}
		case <-changed:
			ended := true
			for _, c := range cursors {
				state := p.state(c)
				if state.cause != nil {
					return state.cause
				}
				ended = ended && state.stopped
			}
			if ended {
				return nil
			}
		}
	}
}
