package fetch

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"oncesink/config"
	"oncesink/internal/hold"
	"oncesink/internal/kafka"
	"oncesink/internal/position"
	"oncesink/internal/wake"
	"oncesink/internal/watchdog"
)

// OutagePatience is how long work with an end waits for a server before it gives up.
const OutagePatience = time.Minute

// ErrStalled ends a reading whose brokers have fallen silent.
var ErrStalled = fmt.Errorf("no record has arrived for %s", OutagePatience)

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
	cfg        *config.Config
	connection []kgo.Opt
	client     *kgo.Client
}

// NewReader prepares a reader. It does not connect.
func NewReader(cfg *config.Config, log *zap.Logger) (*Reader, error) {
	connection, err := kafka.Options(cfg.Kafka, log)
	if err != nil {
		return nil, config.Invalid(err)
	}
	client, err := kgo.NewClient(connection...)
	return &Reader{cfg: cfg, connection: connection, client: client}, err
}

// Close closes the connections.
func (r *Reader) Close() { r.client.Close() }

// Client returns the client for questions to the brokers. It is in no group.
func (r *Reader) Client() *kgo.Client { return r.client }

// Ping checks that a broker answers and accepts the credentials.
func (r *Reader) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, kafka.Timeout)
	defer cancel()
	return kafka.Ping(ctx, r.client)
}

// Topics returns the routes' topics that exist, and the named ones that do not or are hidden.
func (r *Reader) Topics(ctx context.Context) (existing, missing []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, kafka.Timeout)
	defer cancel()
	return ListTopics(ctx, r.client, r.cfg.Routes)
}

// Ranges returns all that can be read of a topic now, in the order of its partitions.
func (r *Reader) Ranges(ctx context.Context, topic string) ([]Range, error) {
	log, err := ReadWholeLog(ctx, r.client, topic)
	if err != nil {
		return nil, err
	}
	ranges := make([]Range, log.Count)
	for id := range log.Count {
		ranges[id] = Range{topic, log.ID, id, log.Partitions[id].Start, log.Partitions[id].End}
	}
	return ranges, nil
}

// Read hands the ranges' committed records to visit, a batch at a time and each
// partition in order. It ends at the first error, which may be visit's own.
// A partition may have one range at most.
func (r *Reader) Read(ctx context.Context, ranges []Range, visit func([]*kgo.Record) error) error {
	var visiting sync.Mutex
	var failure error
	process := func(_ context.Context, b *Batch) error {
		if err := b.AwaitPrevious(); err != nil {
			return err
		}
		visiting.Lock()
		defer visiting.Unlock()
		if failure == nil && len(b.Records) > 0 {
			failure = visit(b.Records)
		}
		return failure
	}
	flows := map[string]*Flow{}
	cursors := make([]*Cursor, len(ranges))
	for i, rg := range ranges {
		if flows[rg.Topic] == nil {
			flows[rg.Topic] = &Flow{Stream: position.Stream{Topic: rg.Topic, BrokerID: rg.TopicID}, Process: process}
		}
		cursors[i] = NewCursor(flows[rg.Topic], position.Checkpoint{Partition: rg.Partition, Position: position.At(rg.From)}, rg.To, nil)
	}
	return r.ReadToEnd(ctx, cursors)
}

// ReadToEnd runs a pipeline until every cursor is at its end, one fails, or ctx
// ends. It finishes the batches in hand, so the cursors' positions are final.
func (r *Reader) ReadToEnd(ctx context.Context, cursors []*Cursor) error {
	cursors = slices.DeleteFunc(slices.Clone(cursors), func(c *Cursor) bool { return c.Start.Offset >= c.End })
	if len(cursors) == 0 {
		return nil
	}
	p, err := Start(ctx, r.cfg, r.connection, watchdog.New(0))
	if err != nil {
		return err
	}
	defer p.Drain()
	changed := wake.NewSignal()
	for _, c := range cursors {
		c.notify = func(bool) { changed.Send() }
	}
	p.Start(cursors...)
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(OutagePatience):
			// The client retries lost brokers for ever, and in silence.
			if !slices.ContainsFunc(cursors, func(c *Cursor) bool { return p.State(c).Unfinished > 0 }) {
				return hold.Blame(hold.Kafka, ErrStalled)
			}
		case <-changed:
			ended := true
			for _, c := range cursors {
				state := p.State(c)
				if state.Cause != nil {
					return state.Cause
				}
				ended = ended && state.Stopped
			}
			if ended {
				return nil
			}
		}
	}
}
