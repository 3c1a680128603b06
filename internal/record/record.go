// Package record names a Kafka record for the packages that have no Kafka client.
package record

import "github.com/twmb/franz-go/pkg/kgo"

// Record is a record as it was read.
type Record = kgo.Record

// Header is one of a record's headers.
type Header = kgo.RecordHeader

// ID tells a record from the others of its topic. An offset alone does not: a truncated log uses offsets again.
type ID struct {
	Partition   int32
	LeaderEpoch int32
	Offset      int64
}

// IDOf returns a record's ID.
func IDOf(r *Record) ID {
	return ID{Partition: r.Partition, LeaderEpoch: r.LeaderEpoch, Offset: r.Offset}
}
