package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"oncesink/test/testservers"
)

// timeTrickle produces at a steady rate to a running sink, times each record
// from its producer to a committed transaction, and then watches the sink idle
// for as long again.
func (t *trial) timeTrickle(ctx context.Context) (sample, error) {
	var g members
	defer g.kill()
	if err := g.start(ctx, t); err != nil {
		return nil, err
	}
	if err := follow(ctx, func() (float64, error) {
		positions, _ := t.positions(ctx) // the table may not exist yet
		return float64(len(positions)) / float64(t.stream.Partitions), nil
	}, g.processes...); err != nil {
		return nil, err
	}

	m := t.startMeter()
	var sent, visible [][]time.Time // by partition and offset
	work, workCtx := errgroup.WithContext(ctx)
	work.Go(func() (err error) { sent, err = t.produceSteadily(workCtx); return err })
	work.Go(func() (err error) { visible, err = t.watchArrivals(workCtx, g.processes[0]); return err })
	if err := work.Wait(); err != nil {
		return nil, err
	}
	var latencies []float64
	for partition, times := range sent {
		for offset, at := range times {
			latencies = append(latencies, visible[partition][offset].Sub(at).Seconds()*1000)
		}
	}
	slices.Sort(latencies)

	busy, idle := cpuOf(g.processes[0].PID()), time.Duration(t.stream.Records)*time.Second/time.Duration(t.trickle)
	if err := testservers.Sleep(ctx, idle); err != nil {
		return nil, err
	}
	spent := cpuOf(g.processes[0].PID()) - busy
	s, err := g.finish(ctx, m)
	for _, f := range []figure{seconds, rate, postgresCPU, brokerCPU} {
		delete(s, f) // the pace and the watching decide them
	}
	s[latencyP50], s[latencyP99] = latencies[len(latencies)/2], latencies[len(latencies)*99/100]
	if busy > 0 {
		s[idleCPU] = 100 * spent.Seconds() / idle.Seconds()
	}
	return s, err
}

func (t *trial) produceSteadily(ctx context.Context) ([][]time.Time, error) {
	client, err := t.stream.NewProducer(t.access.kafka.Brokers, kgo.ProducerLinger(0))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	sent, acked := make([][]time.Time, t.stream.Partitions), kgo.AbortingFirstErrPromise(client)
	due := time.Now()
	for record := range t.stream.All(t.topics...) {
		due = due.Add(time.Second / time.Duration(t.trickle))
		if err := testservers.Sleep(ctx, time.Until(due)); err != nil {
			return nil, err
		}
		sent[record.Partition] = append(sent[record.Partition], time.Now())
		client.Produce(ctx, record, acked.Promise())
	}
	return sent, errors.Join(client.Flush(ctx), acked.Err())
}

// watchArrivals notes when a checkpoint passes each record, which it does in the row's own transaction.
func (t *trial) watchArrivals(ctx context.Context, sink *process) ([][]time.Time, error) {
	visible := make([][]time.Time, t.stream.Partitions)
	for arrived := 0; arrived < t.stream.Records; {
		if !sink.Running() {
			return nil, sink.Failure("ended early")
		}
		positions, err := t.positions(ctx)
		now := time.Now()
		for partition, next := range positions {
			for ; len(visible[partition]) < next; arrived++ {
				visible[partition] = append(visible[partition], now)
			}
		}
		if err := errors.Join(err, testservers.Sleep(ctx, time.Millisecond)); err != nil {
			return nil, err
		}
	}
	return visible, nil
}

// positions returns the group's checkpoints, by partition.
func (t *trial) positions(ctx context.Context) ([]int, error) {
	rows, _ := t.conn.Query(ctx, "select next_offset from oncesink.checkpoints where consumer_group = $1 order by kafka_partition", t.consumerGroup)
	return pgx.CollectRows(rows, pgx.RowTo[int])
}
