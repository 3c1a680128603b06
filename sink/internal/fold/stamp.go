package fold

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/zeebo/xxh3"

	"oncesink/internal/position"
	"oncesink/internal/record"
	"oncesink/internal/row"
)

// Stamp is a change's position, as a row or a deleted key stores it. The zero value is that of a row with none.
//
//	kind (1) | timestamp (8) | topic id (16) | partition (4) | leader epoch + 1 (4) | offset (8) | item (4)
//
// Numbers are big-endian, and the timestamp's sign bit is flipped, so that Postgres can compare ranges of the bytes.
type Stamp [row.PositionSize]byte

// The kinds of stamp.
const (
	plain = 1
	// afterDelete is left by a delete that brought no version.
	afterDelete = 2
)

// Where a stamp's parts begin. The source is the topic and the partition, and the sequence is the place within that.
const (
	timeAt     = 1
	sourceAt   = 9
	sequenceAt = 29
)

// Topic returns the id that stands for a stream's topic in stamps. A topic with none goes by its name.
func Topic(stream position.Stream) [16]byte {
	if stream.TopicID == position.NoTopicID {
		return xxh3.HashString128(stream.Topic).Bytes()
	}
	return stream.TopicID
}

// StampOf returns a record's position.
func StampOf(topic [16]byte, r *record.Record) (s Stamp) {
	s[0] = plain
	binary.BigEndian.PutUint64(s[timeAt:], uint64(r.Timestamp.UnixMilli())^1<<63)
	copy(s[sourceAt:], topic[:])
	binary.BigEndian.PutUint32(s[sourceAt+16:], uint32(r.Partition))
	binary.BigEndian.PutUint32(s[sequenceAt:], uint32(r.LeaderEpoch+1))
	binary.BigEndian.PutUint64(s[sequenceAt+4:], uint64(r.Offset))
	return s
}

// ParseStamp takes anything that is not a stamp for none.
func ParseStamp(stored []byte) (s Stamp) {
	if len(stored) == len(s) && (stored[0] == plain || stored[0] == afterDelete) {
		s = Stamp(stored)
	}
	return s
}

// IsZero reports whether there is no stamp.
func (s *Stamp) IsZero() bool { return s[0] == 0 }

// sameChange reports whether two stamps are one change's. A stored timestamp may be a later one than the change had.
func (s *Stamp) sameChange(other *Stamp) bool {
	return !other.IsZero() && bytes.Equal(s[sourceAt:], other[sourceAt:])
}

// After reports whether s is later: within a partition by the log's order, and between two by time. Any stamp is after none.
func (s *Stamp) After(other *Stamp) bool {
	if bytes.Equal(s[sourceAt:sequenceAt], other[sourceAt:sequenceAt]) {
		return other.IsZero() || bytes.Compare(s[sequenceAt:], other[sequenceAt:]) > 0
	}
	return other.IsZero() || bytes.Compare(s[timeAt:sequenceAt], other[timeAt:sequenceAt]) > 0
}

// BeforeSQL is the condition that the stamp in a column is one that the stamp in a parameter is after.
func BeforeSQL(column, parameter string) string {
	compare := func(operator string, from, to int) string {
		return fmt.Sprintf("substring(%s from %d for %d) %s substring(%s from %[2]d for %[3]d)", column, from+1, to-from, operator, parameter)
	}
	return fmt.Sprintf("case when length(%s) is distinct from %d then true when %s then %s else %s end", column, row.PositionSize,
		compare("=", sourceAt, sequenceAt), compare("<", sequenceAt, row.PositionSize), compare("<", timeAt, sequenceAt))
}

// keepLatestTime gives s the other's timestamp if that is later. Without it the order would have cycles.
// Where a version has won against the position, s may still lose the tie to the other's partition. It then takes the next
// millisecond, or a replayed delete from that partition would pass for a new one.
func (s *Stamp) keepLatestTime(other *Stamp) {
	if bytes.Compare(s[timeAt:sourceAt], other[timeAt:sourceAt]) < 0 {
		copy(s[timeAt:sourceAt], other[timeAt:sourceAt])
	}
	if bytes.Compare(s[timeAt:sequenceAt], other[timeAt:sequenceAt]) < 0 {
		binary.BigEndian.PutUint64(s[timeAt:], binary.BigEndian.Uint64(s[timeAt:])+1)
	}
}
