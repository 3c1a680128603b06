// Package position says where a reading of a topic stands.
package position

import "crypto/rand"

// NoTopicID is what brokers before Kafka 2.8 give as a topic's id.
var NoTopicID [16]byte

// NoEpoch stands for a leader epoch that is not known.
const NoEpoch = -1

// Stream is a group's reading of one topic.
type Stream struct {
	Group string
	Topic string
	// TopicID is the id under which the topic was first read, and BrokerID the
	// one that the brokers give now. They differ after a broker upgrade.
	TopicID, BrokerID [16]byte
}

// Position is the next offset to read, with the leader epoch of the record before it, or NoEpoch.
type Position struct {
	Offset int64
	Epoch  int32
}

// At returns the position at an offset, with no record's epoch to vouch for it.
func At(offset int64) Position { return Position{Offset: offset, Epoch: NoEpoch} }

// Origin tells one start or reset of a partition from another.
type Origin struct {
	ID string
	// Offset is the lowest at which any of them has put the partition.
	Offset int64
}

// Checkpoint says how much of a partition is in a table.
type Checkpoint struct {
	Partition int32
	Origin    Origin
	Position
}

// Begin returns the checkpoint of a partition that has had none.
func Begin(partition int32, offset int64) Checkpoint {
	return Checkpoint{Partition: partition, Origin: Origin{Offset: offset}}.ResetTo(offset)
}

// ResetTo returns the checkpoint of a new origin at offset.
func (c Checkpoint) ResetTo(offset int64) Checkpoint {
	c.Origin = Origin{ID: rand.Text()[:12], Offset: min(c.Origin.Offset, offset)}
	c.Position = At(offset)
	return c
}

// Span is the offsets of a partition from From up to, and without, To.
type Span struct{ From, To int64 }

// Empty reports whether the span has no offset.
func (s Span) Empty() bool { return s.From >= s.To }

// Without returns the parts of the span that lie outside the others, in order.
func (s Span) Without(others ...Span) []Span {
	switch {
	case s.Empty():
		return nil
	case len(others) == 0:
		return []Span{s}
	case others[0].Empty():
		return s.Without(others[1:]...)
	}
	below, above := Span{s.From, min(s.To, others[0].From)}, Span{max(s.From, others[0].To), s.To}
	return append(below.Without(others[1:]...), above.Without(others[1:]...)...)
}

// Advance moves a checkpoint, provided that it is still at From.
type Advance struct {
	From Checkpoint
	To   Position
}
