// Package message is the format of what oncesink publishes: outcomes and dead
// letters. docs/outcomes.md describes it for those who read them.
package message

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// What can become of a record.
const (
	Inserted  = "inserted"
	Updated   = "updated"
	Deleted   = "deleted"
	Stale     = "stale"
	Duplicate = "duplicate"
	Rejected  = "rejected"
)

// Outcome is the value of a message that answers a record.
type Outcome struct {
	Outcome string `json:"outcome"`
	Table   string `json:"table"`
	// Key is the business key. It is null where the record has none that can be read.
	Key    json.RawMessage `json:"key"`
	Source Source          `json:"source"`
	// Equal and Differs compare a duplicate with the stored row.
	Equal   *bool    `json:"equal,omitempty"`
	Differs []string `json:"differs,omitempty"`
	// Code, Column and Reason are those of a rejected record's dead letter.
	Code   string `json:"code,omitempty"`
	Column string `json:"column,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Omitted names what was left out to make the message fit its topic.
	Omitted []string `json:"omitted,omitempty"`
	// Row is the stored row.
	Row json.RawMessage `json:"row,omitempty"`
}

// JSON encodes the outcome. The row, which is most of it, comes from Postgres and is not parsed again.
func (o Outcome) JSON() ([]byte, error) {
	row := o.Row
	o.Row = nil
	value, err := json.Marshal(&o)
	if err != nil || row == nil {
		return value, err
	}
	return slices.Concat(value[:len(value)-1], []byte(`,"row":`), row, []byte("}")), nil
}

// Source is where a record is in Kafka.
type Source struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
}

// SourceOf returns a record's coordinates.
func SourceOf(r *kgo.Record) Source { return Source{r.Topic, r.Partition, r.Offset} }

// Key is the key of an outcome that has no other. A compacted topic refuses a message without one.
func (s Source) Key() []byte { return fmt.Appendf(nil, "%s/%d/%d", s.Topic, s.Partition, s.Offset) }

// headerPrefix begins the names of the headers that oncesink adds to a dead letter.
const headerPrefix = "oncesink."

// DeadLetter says why a record was rejected.
type DeadLetter struct{ Route, Table, Code, Column, Reason string }

// of returns the record as it came, with the letter and the record's coordinates in further headers.
func (d DeadLetter) of(r *kgo.Record) kmsg.Record {
	letter := kmsg.Record{Key: r.Key, Value: r.Value}
	for _, h := range r.Headers {
		letter.Headers = append(letter.Headers, kmsg.Header{Key: h.Key, Value: h.Value})
	}
	for _, h := range [][2]string{
		{"route", d.Route}, {"table", d.Table}, {"topic", r.Topic}, {"partition", strconv.Itoa(int(r.Partition))},
		{"offset", strconv.FormatInt(r.Offset, 10)}, {"timestamp", strconv.FormatInt(r.Timestamp.UnixMilli(), 10)},
		{"code", d.Code}, {"column", d.Column}, {"reason", d.Reason},
	} {
		letter.Headers = append(letter.Headers, kmsg.Header{Key: headerPrefix + h[0], Value: []byte(h[1])})
	}
	return letter
}

// ShrinkOutcome leaves the next part out of an outcome that is too large for
// its topic. It reports false once only the outcome and the coordinates are left.
func ShrinkOutcome(r *kgo.Record) bool {
	var o Outcome
	if json.Unmarshal(r.Value, &o) != nil {
		return false
	}
	switch {
	case o.Row != nil:
		o.Row, o.Omitted = nil, append(o.Omitted, "row")
	case o.Reason != "":
		o.Reason, o.Omitted = "", append(o.Omitted, "reason")
	case !slices.Contains(o.Omitted, "key"):
		o.Key, r.Key, o.Omitted = nil, o.Source.Key(), append(o.Omitted, "key")
	case len(r.Headers) > 0:
		r.Headers, o.Omitted = nil, append(o.Omitted, "headers")
	default:
		return false
	}
	var err error
	r.Value, err = o.JSON()
	return err == nil
}

// ShrinkDeadLetter is ShrinkOutcome for a dead letter, which stays whole in Postgres.
func ShrinkDeadLetter(r *kgo.Record) bool {
	const omitted, value, all = headerPrefix + "omitted", "value", "value,key,headers,reason"
	last := r.Headers[len(r.Headers)-1]
	switch {
	case last.Key != omitted:
		r.Value, r.Headers = nil, append(r.Headers, kgo.RecordHeader{Key: omitted, Value: []byte(value)})
	case string(last.Value) == value:
		r.Key, r.Headers = nil, append(slices.DeleteFunc(r.Headers, func(h kgo.RecordHeader) bool {
			return !strings.HasPrefix(h.Key, headerPrefix) || h.Key == omitted || h.Key == headerPrefix+"reason"
		}), kgo.RecordHeader{Key: omitted, Value: []byte(all)})
	default:
		return false
	}
	return true
}
