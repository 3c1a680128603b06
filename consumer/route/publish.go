package route

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/internal/kafka"
)

// largestBatch fits in the brokers' default socket.request.max.bytes.
const largestBatch = 99 << 20

// publisher writes one topic's messages, idempotently and to all replicas in sync.
// After a failure it starts over with a new client: an old one would hold on to
// messages in flight, and to a topic that has since been created again.
type publisher struct {
	connection []kgo.Opt

	// lone is held while a message goes alone: Kafka's refusal of one would fail the others in flight too.
	lone sync.Mutex

	mu sync.Mutex
	// clients are made when they are first needed. The one under true sends a
	// message alone, and leaves it to the topic to say what is too large.
	clients map[bool]*kgo.Client
}

func newPublisher(connection []kgo.Opt) *publisher {
	return &publisher{connection: connection, clients: map[bool]*kgo.Client{}}
}

func (p *publisher) client(alone bool) (_ *kgo.Client, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.clients[alone] == nil {
		opts := slices.Concat(p.connection, []kgo.Opt{kgo.ProducerLinger(0), kgo.MetadataMinAge(250 * time.Millisecond)})
		if alone {
			opts = append(opts, kgo.ProducerBatchMaxBytes(largestBatch))
		}
		p.clients[alone], err = kgo.NewClient(opts...)
	}
	return p.clients[alone], err
}

// close drops the clients, and with them whatever they have not sent.
func (p *publisher) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, client := range p.clients {
		if client != nil {
			client.Close()
		}
	}
	clear(p.clients)
}

// send publishes the messages. Kafka refuses a whole batch for its size, so those
// that it refuses are halved, and one that is too large by itself goes to shrink.
func (p *publisher) send(ctx context.Context, messages []*kgo.Record, shrink func(*kgo.Record) bool) error {
	refused, err := p.attempt(ctx, messages, false)
	switch {
	case err != nil || len(refused) == 0:
		return err
	case len(refused) == 1:
		return p.sendAlone(ctx, refused[0], shrink)
	}
	if err := p.send(ctx, refused[:len(refused)/2], shrink); err != nil {
		return err
	}
	return p.send(ctx, refused[len(refused)/2:], shrink)
}

func (p *publisher) sendAlone(ctx context.Context, message *kgo.Record, shrink func(*kgo.Record) bool) error {
	p.lone.Lock()
	defer p.lone.Unlock()
	for {
		refused, err := p.attempt(ctx, []*kgo.Record{message}, true)
		if err != nil || len(refused) == 0 {
			return err
		}
		if !shrink(message) {
			return errors.New("it takes not even the smallest message; raise its max.message.bytes")
		}
	}
}

func (p *publisher) attempt(ctx context.Context, messages []*kgo.Record, alone bool) (refused []*kgo.Record, err error) {
	client, err := p.client(alone)
	if err != nil {
		return nil, err
	}
	refused, err = produce(ctx, client, messages)
	// Those that another failure cut off must not close its successor in turn.
	if err != nil && !errors.Is(err, kgo.ErrClientClosed) {
		p.close()
	}
	return refused, err
}

// produce returns the messages that were refused for their size. It does not wait past its time for a broker that hangs.
func produce(ctx context.Context, client *kgo.Client, messages []*kgo.Record) (refused []*kgo.Record, err error) {
	ctx, cancel := context.WithTimeout(ctx, kafka.Timeout)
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
			return nil, kafka.ErrNoTopic
		default:
			return nil, kafka.Explain(err)
		}
	}
	return refused, nil
}
