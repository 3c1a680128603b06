package message

import (
	"slices"
	"strings"

	"github.com/klauspost/compress/s2"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"oncesink/internal/row"
)

// Packer packs messages into the bytes of one row of the outbox: Kafka's own encoding
// of each, behind its length, and all compressed together. Stored rows outlive an upgrade, so the format is fixed.
type Packer struct {
	open, scratch []byte
}

// AddOutcome adds the message that answers a record. It repeats those of the record's headers that are named.
func (p *Packer) AddOutcome(r *kgo.Record, o Outcome, headers []string) error {
	value, err := o.JSON()
	if err != nil {
		return err
	}
	answer := kmsg.Record{Key: r.Key, Value: value}
	if answer.Key == nil {
		answer.Key = o.Key // so that the answers about one key keep their order
	}
	if answer.Key == nil {
		answer.Key = o.Source.Key()
	}
	for _, h := range r.Headers {
		if slices.ContainsFunc(headers, func(name string) bool { return strings.EqualFold(name, h.Key) }) {
			answer.Headers = append(answer.Headers, kmsg.Header{Key: h.Key, Value: h.Value})
		}
	}
	p.add(answer)
	return nil
}

// AddDeadLetter adds a rejected record.
func (p *Packer) AddDeadLetter(r *kgo.Record, d DeadLetter) { p.add(d.of(r)) }

func (p *Packer) add(m kmsg.Record) {
	p.scratch = m.AppendTo(p.scratch[:0])
	p.open = row.AppendCell(p.open, p.scratch)
}

// Len returns the size of the messages before compression.
func (p *Packer) Len() int { return len(p.open) }

// LastLen returns the size of the last message.
func (p *Packer) LastLen() int { return len(p.scratch) }

// Pack returns the messages as bytes, and empties the packer.
func (p *Packer) Pack() []byte {
	packed := s2.Encode(nil, p.open)
	p.open = p.open[:0]
	return packed
}

// Unpack returns the messages that Pack packed, addressed to a topic.
func Unpack(packed []byte, topic string) ([]*kgo.Record, error) {
	unpacked, err := s2.Decode(nil, packed)
	if err != nil {
		return nil, err
	}
	var records []*kgo.Record
	for rest := row.Row(unpacked); len(rest) > 0; {
		var cell row.Cell
		cell, rest = rest.Next()
		var m kmsg.Record
		if err := m.ReadFrom(cell.Value()); err != nil {
			return nil, err
		}
		r := &kgo.Record{Topic: topic, Key: m.Key, Value: m.Value}
		for _, h := range m.Headers {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: h.Key, Value: h.Value})
		}
		records = append(records, r)
	}
	return records, nil
}
