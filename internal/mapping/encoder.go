package mapping

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/internal/decode"
)

// keptScratch bounds the scratch kept between records, so that one huge record does not pin its memory.
const keptScratch = 64 << 10

var (
	errKeyAbsent = errors.New("the record has no value for this key column: if it has one under another name, say so under columns")
	errKeyNull   = errors.New("the value is null, and the column is part of the key")
	errAmbiguous = errors.New("several fields match when case, _ and - are ignored, and none exactly: choose one under columns")
)

// Encoder turns records into rows, in memory that it reuses.
// It serves one goroutine at a time.
type Encoder struct {
	plan   *Plan
	reader *decode.Reader
	// found is indexed by place, and so are parts and raw for the places of roots.
	found  []found
	parts  []decode.Value
	raw    [][]byte
	caches []fieldCache
	// topicID is the value of kafka.topic_id.
	topicID decode.Value
	// unmapped counts fields for TakeUnmapped.
	unmapped int
	// number and scratch last only while one scalar is encoded.
	number  decimal
	scratch []byte
}

// NewEncoder returns an Encoder for the plan.
func (p *Plan) NewEncoder() *Encoder {
	e := &Encoder{
		plan:   p,
		reader: p.decoder.NewReader(),
		found:  make([]found, p.layout.places),
		parts:  make([]decode.Value, p.layout.places),
		raw:    make([][]byte, p.layout.places),
		caches: make([]fieldCache, p.layout.matchers),
	}
	for i := range e.caches {
		e.caches[i].byName = map[string]*field{}
	}
	e.SetTopicID([16]byte{})
	return e
}

// SetTopicID gives the id of the topic that the next records come from, since
// a record does not carry it. Until then it is the nil UUID, as on a broker without ids.
func (e *Encoder) SetTopicID(id [16]byte) { e.topicID = decode.UUIDOf(e.topicID.Data()[:0], id) }

// Append appends the record's Row to dst. On an error dst comes back unchanged:
// decode.ErrSkip, a *decode.RejectError, or a failure to reach the schema registry.
func (e *Encoder) Append(ctx context.Context, dst []byte, rec *kgo.Record) ([]byte, error) {
	if err := e.read(ctx, rec); err != nil {
		return dst, err
	}
	row := dst
	for i := range e.plan.Columns {
		column := &e.plan.Columns[i]
		var err error
		if row, err = e.appendCell(row, column); err != nil {
			return dst, rejectColumn(column.Name, err)
		}
	}
	return row, nil
}

func rejectColumn(name string, err error) error {
	return &decode.RejectError{Column: name, Reason: err.Error()}
}

// read fills e.found from the record.
func (e *Encoder) read(ctx context.Context, rec *kgo.Record) error {
	e.reader.Reset(rec)
	clear(e.found)
	if cap(e.scratch) > keptScratch {
		e.scratch = nil
	}
	for _, r := range e.plan.layout.roots {
		v, err := e.readRoot(ctx, r, rec)
		if err != nil {
			return err
		}
		e.found[r.place].value = v
		if err := e.descend(&r.node); err != nil {
			return err
		}
	}
	return nil
}

// readRoot returns a part of the record, or nil where it is absent.
func (e *Encoder) readRoot(ctx context.Context, r *root, rec *kgo.Record) (*decode.Value, error) {
	part := &e.parts[r.place]
	switch r.kind {
	case RootValue:
		e.raw[r.place] = rec.Value
		return e.readValue(ctx)
	case RootKey:
		e.raw[r.place] = rec.Key
		if r.structured {
			return e.reader.KeyFields(ctx)
		}
		return e.reader.Key(ctx)
	case RootHeader:
		header := lastHeader(rec, r.header)
		if header == nil {
			return nil, nil
		}
		if *part, e.raw[r.place] = (decode.Value{}), header.Value; header.Value != nil {
			*part = decode.Text(header.Value)
		}
	case RootTopic:
		e.raw[r.place] = append(e.raw[r.place][:0], rec.Topic...)
		*part = decode.Text(e.raw[r.place])
	case RootTopicID:
		*part = e.topicID
	case RootPartition:
		*part = decode.Integer(int64(rec.Partition))
	case RootOffset:
		*part = decode.Integer(rec.Offset)
	case RootTimestamp:
		if rec.Timestamp.UnixMilli() < 0 { // Kafka's mark for a record with no timestamp.
			return nil, nil
		}
		*part = decode.Instant(rec.Timestamp)
	}
	return part, nil
}

func (e *Encoder) readValue(ctx context.Context) (*decode.Value, error) {
	v, err := e.reader.Value(ctx)
	switch {
	case err != nil || !e.plan.needsObject || v.Kind == decode.Object:
		return v, err
	case v.Kind == decode.Invalid:
		return nil, v.Err()
	}
	return nil, &decode.RejectError{Reason: fmt.Sprintf(
		"the record's value is of type %s, not an object with fields: to store it whole, take a column from value under columns", v.Kind)}
}

func lastHeader(rec *kgo.Record, name string) *kgo.RecordHeader {
	for i := range slices.Backward(rec.Headers) {
		if rec.Headers[i].Key == name {
			return &rec.Headers[i]
		}
	}
	return nil
}

// descend fills the places beneath a node. Those that the value lacks stay absent.
func (e *Encoder) descend(n *node) error {
	v := e.found[n.place].value
	if v == nil || n.isLeaf() {
		return nil
	}
	if v.Kind == decode.Invalid && len(n.named)+len(n.items) > 0 {
		return v.Err()
	}
	members, err := e.reader.Members(v)
	if err != nil {
		return err
	}
	if v.Kind == decode.Object && n.fields != nil {
		e.match(n.fields, members)
	}
	for _, child := range n.named {
		if err := e.descend(child.node); err != nil {
			return err
		}
	}
	for _, child := range n.items {
		if v.Kind != decode.Array || child.index >= len(members) {
			continue
		}
		e.found[child.place].value = &members[child.index]
		if err := e.descend(child.node); err != nil {
			return err
		}
	}
	return nil
}

func (e *Encoder) appendCell(dst []byte, column *Planned) ([]byte, error) {
	at := &e.found[column.place]
	switch v := at.value; {
	case v == nil && column.Key:
		return dst, errKeyAbsent
	case v == nil && column.HasDefault:
		return appendLength(dst, lengthDefault), nil
	case at.ambiguous:
		return dst, errAmbiguous
	case v == nil || v.Kind == decode.Null:
		if column.Key {
			return dst, errKeyNull
		}
		return appendLength(dst, lengthNull), nil
	case column.verbatim && v.Kind != decode.Bytes && e.raw[column.place] != nil:
		return AppendCell(dst, e.raw[column.place]), nil
	case v.Kind == decode.Invalid:
		return dst, v.Err()
	}
	start := len(dst)
	dst, err := column.codec.encode(e, appendLength(dst, 0), at.value)
	if err != nil {
		return dst, err
	}
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-frameSize))
	return dst, nil
}

func appendLength(dst []byte, length int32) []byte {
	return binary.BigEndian.AppendUint32(dst, uint32(length))
}
