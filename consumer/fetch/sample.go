package fetch

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/internal/kafka"
)

// sampleBytes bounds a sample, whatever number of records was asked for.
const sampleBytes = 32 << 20

var errEnough = errors.New("enough records")

// Sample returns about size records of the topics, in the order of their logs.
// Each partition gives its share, half from its newest records and half from its
// oldest: neighbours show retries, and the two ends show how the fields have changed.
func (r *Reader) Sample(ctx context.Context, topics []string, size int) ([]*kgo.Record, error) {
	var logs []Range
	for _, topic := range topics {
		ranges, err := r.Ranges(ctx, topic)
		if err != nil {
			return nil, err
		}
		logs = append(logs, slices.DeleteFunc(ranges, func(rg Range) bool { return rg.Len() == 0 })...)
	}
	// The shortest go first, and leave what they do not use to the others.
	slices.SortFunc(logs, func(a, b Range) int { return cmp.Compare(a.Len(), b.Len()) })
	var newest, oldest []Range
	left := int64(size)
	for i, log := range logs {
		share := min(log.Len(), max(left/int64(len(logs)-i), 1))
		left -= share
		head, tail := log, log
		head.To, tail.From = log.From+share/2, log.To-(share-share/2)
		newest, oldest = append(newest, tail), append(oldest, head)
	}

	var sample []*kgo.Record
	for _, ranges := range [][]Range{newest, oldest} {
		records, err := r.readUpTo(ctx, ranges, size+len(logs))
		if err != nil {
			return nil, err
		}
		sample = append(sample, records...)
	}
	if len(sample) == 0 {
		// Compaction and transactions leave offsets that hold no record.
		return r.readUpTo(ctx, logs, size)
	}
	slices.SortFunc(sample, func(a, b *kgo.Record) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset))
	})
	return sample, nil
}

// readUpTo reads ranges until it has count records or half of sampleBytes.
func (r *Reader) readUpTo(ctx context.Context, ranges []Range, count int) (kept []*kgo.Record, err error) {
	room := sampleBytes / 2
	err = r.Read(ctx, ranges, func(records []*kgo.Record) error {
		for _, record := range records {
			kept = append(kept, detached(record))
			if room -= payloadSize(record) + recordOverhead; room <= 0 || len(kept) == count {
				return errEnough
			}
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	return kept, kafka.Explain(err)
}
