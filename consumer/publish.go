package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/internal/kafka"
)

// largestRequest is the brokers' default socket.request.max.bytes.
const largestRequest = 100 << 20

// publisher writes messages to Kafka, idempotently and to all replicas in sync.
type publisher struct {
	bulk *kgo.Client
	// single sends a message by itself, and leaves it to the topic to say what is too large.
	single *kgo.Client
}

func newPublisher(connection []kgo.Opt) (p *publisher, err error) {
	// What is given up stays in the outbox, so at worst it is published twice.
	opts := slices.Concat(connection, []kgo.Opt{kgo.AllowIdempotentProduceCancellation(), kgo.ProducerLinger(0), kgo.MetadataMinAge(250 * time.Millisecond)})
	p = new(publisher)
	if p.bulk, err = kgo.NewClient(opts...); err != nil {
		return nil, err
	}
	if p.single, err = kgo.NewClient(append(opts, kgo.ProducerBatchMaxBytes(largestRequest-1<<20))...); err != nil {
		p.bulk.Close()
		return nil, err
	}
	return p, nil
}

func (p *publisher) close() {
	if p != nil {
		p.bulk.Close()
		p.single.Close()
	}
}

// send publishes the messages. Kafka refuses a whole batch for its size, so those
// that it refuses are halved, and one that is too large by itself goes to shrink.
func (p *publisher) send(ctx context.Context, messages []*kgo.Record, shrink func(*kgo.Record) bool) error {
	client := p.bulk
	if len(messages) == 1 {
		client = p.single
	}
	refused, err := produce(ctx, client, messages)
	switch {
	case err != nil || len(refused) == 0:
		return err
	case len(messages) == 1 && !shrink(refused[0]):
		return errors.New("it takes not even the smallest message; raise its max.message.bytes")
	case len(refused) == 1:
		return p.send(ctx, refused, shrink)
	}
	if err := p.send(ctx, refused[:len(refused)/2], shrink); err != nil {
		return err
	}
	return p.send(ctx, refused[len(refused)/2:], shrink)
}

// produce returns the messages that were refused for their size. It does not wait past its time for a broker that hangs.
func produce(ctx context.Context, client *kgo.Client, messages []*kgo.Record) (refused []*kgo.Record, err error) {
	ctx, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()
	errs, answered := make([]error, len(messages)), make(chan struct{}, len(messages))
	for i, message := range messages {
		sent := *message // the client keeps this context in it
		client.Produce(ctx, &sent, func(_ *kgo.Record, err error) {
			errs[i] = err
			answered <- struct{}{}
		})
	}
	for range messages {
		select {
		case <-answered:
		case <-ctx.Done():
			return nil, fmt.Errorf("the brokers have not taken the messages: %w", ctx.Err())
		}
	}
	for i, err := range errs {
		switch {
		case err == nil:
		case errors.Is(err, kerr.MessageTooLarge), errors.Is(err, kerr.RecordListTooLarge):
			refused = append(refused, messages[i])
		case errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, kerr.UnknownTopicID):
			// The client must not hold a topic that is created later to what it knew.
			client.PurgeTopicsFromClient(messages[i].Topic)
			return nil, errors.New("it does not exist; create it")
		default:
			return nil, kafka.Explain(err)
		}
	}
	return refused, nil
}
