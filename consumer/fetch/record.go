package fetch

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/internal/position"
)

// after returns the position that follows a record.
func after(r *kgo.Record) position.Position {
	return position.Position{Offset: r.Offset + 1, Epoch: r.LeaderEpoch}
}

// recordOverhead is what a fetched record costs beyond its payload.
const recordOverhead = 200

func payloadSize(r *kgo.Record) int {
	size := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += len(h.Key) + len(h.Value) + 40
	}
	return size
}

// detached copies a record, which would otherwise keep its whole fetch in memory.
func detached(record *kgo.Record) *kgo.Record {
	c := &kgo.Record{
		Topic: record.Topic, Partition: record.Partition, Offset: record.Offset, LeaderEpoch: record.LeaderEpoch,
		Timestamp: record.Timestamp, Key: slices.Clone(record.Key), Value: slices.Clone(record.Value),
	}
	for _, header := range record.Headers {
		c.Headers = append(c.Headers, kgo.RecordHeader{Key: header.Key, Value: slices.Clone(header.Value)})
	}
	return c
}

// detachUncompressed moves the bytes of uncompressed records into memory of their own. They lie
// in the broker's answer, and one record of a slow flow would keep all the other flows' alive.
func detachUncompressed(records []*kgo.Record) {
	size := 0
	for _, r := range records {
		if r.Attrs.CompressionType() == 0 {
			size += payloadSize(r)
		}
	}
	own := make([]byte, 0, size)
	move := func(bytes *[]byte) {
		if *bytes != nil { // nil is a tombstone's value, and empty is not
			start := len(own)
			own = append(own, *bytes...)
			*bytes = slices.Clip(own[start:])
		}
	}
	for _, r := range records {
		if r.Attrs.CompressionType() == 0 {
			move(&r.Key)
			move(&r.Value)
			for i := range r.Headers {
				move(&r.Headers[i].Value)
			}
		}
	}
}
