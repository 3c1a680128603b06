package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	sendEvery   = 100 * time.Millisecond
	sendTimeout = 20 * time.Second
	// arrears is the longest delay that is made up for, at most turnsPerSend turns at a time.
	arrears      = 10 * time.Second
	turnsPerSend = 10
	// sampleEvery spaces the records whose rows are looked for as soon as they are committed.
	sampleEvery = 10
)

// producer sends records at a steady rate, and sends again whatever failed or was aborted.
type producer struct {
	*stage
	rng                  *rand.Rand
	plain, transactional *kgo.Client
	sent, aborted        atomic.Int64
}

func (p *producer) connect() (err error) {
	opts := []kgo.Opt{kgo.SeedBrokers(p.kafka.Brokers...), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(5 * time.Millisecond), kgo.MetadataMinAge(100 * time.Millisecond)}
	if p.plain, err = kgo.NewClient(opts...); err != nil {
		return err
	}
	p.transactional, err = kgo.NewClient(append(opts, kgo.TransactionalID(p.scenario.String()))...)
	return err
}

func (p *producer) disconnect() {
	p.plain.Close()
	p.transactional.Close()
}

// run returns when stop closes, with no transaction left open.
func (p *producer) run(ctx context.Context, stop <-chan struct{}) error {
	if err := p.connect(); err != nil {
		return err
	}
	defer p.disconnect()
	var sources []*source
	for _, r := range routes {
		sources = append(sources, &source{route: r, topic: p.scenario.topic(r), rng: p.random("keys " + r.table)})
	}
	perTurn := p.options.rate / int(time.Second/sendEvery)
	for due := time.Now(); ; {
		select {
		case <-stop:
			return nil
		case <-ctx.Done():
			return nil
		case <-time.After(time.Until(due)):
		}
		// One send takes several turns that are overdue, so that slow answers do not cap the rate.
		var requests []request
		due = latest(due, time.Now().Add(-arrears))
		for turn := 0; turn < turnsPerSend && !due.After(time.Now()); turn++ {
			for _, s := range sources {
				requests = append(requests, s.next(max(perTurn*s.percent/100, 8))...)
			}
			due = due.Add(sendEvery)
		}
		if err := p.deliver(ctx, requests); err != nil {
			return err
		}
	}
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// deliver sends the requests until Kafka has them for good.
func (p *producer) deliver(ctx context.Context, requests []request) error {
	transactional := p.rng.IntN(5) == 0
	// kfake passes aborted records off as committed in a fetch that reaches its size limit.
	abort := transactional && p.rng.IntN(4) == 0 && p.kafka.Fake == nil
	for deadline := time.Now().Add(patience); ; {
		records := make([]*kgo.Record, len(requests))
		for i, r := range requests {
			records[i] = r.record(p.rng)
		}
		era := p.db.era.Load()
		err := p.send(ctx, records, transactional, abort)
		switch {
		case err == nil && abort:
			p.aborted.Add(int64(len(records)))
			// Half are given up, so that some keys exist only in aborted records.
			requests, abort = requests[:len(requests)/2], false
		case err == nil:
			p.sent.Add(int64(len(records)))
			for i := 0; i < len(requests); i += sampleEvery {
				if r := requests[i]; r.flaw == sound {
					p.watcher.expect(r.source.table, sample{r.key, r.partition, records[i].Offset, era})
				}
			}
			return nil
		case ctx.Err() != nil || time.Now().After(deadline):
			return err
		default:
			p.logf("the producer retries: %v", err)
			p.disconnect() // the next client's start aborts an open transaction
			if err := p.connect(); err != nil {
				return err
			}
			pause(ctx, sendEvery)
		}
	}
}

func (p *producer) send(ctx context.Context, records []*kgo.Record, transactional, abort bool) error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	if !transactional {
		return p.plain.ProduceSync(ctx, records...).FirstErr()
	}
	if err := p.transactional.BeginTransaction(); err != nil {
		return err
	}
	if err := p.transactional.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return errors.Join(err, p.transactional.EndTransaction(ctx, kgo.TryAbort))
	}
	return p.transactional.EndTransaction(ctx, kgo.TransactionEndTry(!abort))
}
