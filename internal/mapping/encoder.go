package mapping

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/internal/decode"
	"oncesink/internal/row"
)

// keptScratch bounds the scratch kept between records, so that one huge record does not pin its memory.
const keptScratch = 64 << 10

var (
	errKeyAbsent = errors.New("the record has no value for this key column: if it has one under another name, say so under columns")
	errKeyNull   = errors.New("the value is null, and the column is part of the key")
	errAmbiguous = errors.New("several fields match when case, _ and - are ignored, and none exactly: choose one under columns")

	notJSON = decode.Unreadable("the path leads into a string that starts as JSON does, but is not valid JSON")
)

// Encoder turns records into rows, in memory that it reuses.
// It serves one goroutine at a time.
type Encoder struct {
	plan *Plan
	// reader has the record in hand, and own is the one that Append uses.
	reader, own *decode.Reader
	change      *decode.Change
	// found is indexed by place. So are parts, for the values that the Encoder makes, and raw.
	found  []found
	parts  []decode.Value
	raw    [][]byte
	caches []fieldCache
	// headers stand for the record's headers in a match: each has a header's name, and its position as its value.
	headers     []decode.Value
	headerNames []byte
	// unmatched holds the configured sources that this Encoder has yet to see matched.
	unmatched []*watchedSource
	// topicID is the value of kafka.topic_id.
	topicID decode.Value
	// unmapped counts fields for TakeUnmapped.
	unmapped int
	// number, retyped, made and scratch last only while one scalar is encoded.
	retyped, made decode.Value
	number        decimal
	scratch       []byte
	effects       effects
}

// NewEncoder returns an Encoder for the plan.
func (p *Plan) NewEncoder() *Encoder {
	e := &Encoder{
		plan:      p,
		found:     make([]found, p.layout.places),
		parts:     make([]decode.Value, p.layout.places),
		raw:       make([][]byte, p.layout.places),
		caches:    make([]fieldCache, p.layout.matchers),
		unmatched: slices.Clone(p.coverage.sources),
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
	if e.own == nil {
		e.own = e.plan.decoder.NewReader()
	}
	e.own.Reset(rec)
	return e.AppendRead(ctx, dst, e.own)
}

// AppendRead is Append for the record of a reader that other Encoders may share; see decode.Alike.
func (e *Encoder) AppendRead(ctx context.Context, dst []byte, reader *decode.Reader) ([]byte, error) {
	if err := e.begin(ctx, reader); err != nil {
		return dst, err
	}
	if e.plan.last != nil {
		return e.appendChange(ctx, dst)
	}
	if err := e.plan.decoder.Insertable(e.change, e.plan.changes.logs(e.change)); err != nil {
		return dst, err
	}
	if err := e.read(ctx); err != nil {
		return dst, err
	}
	r := dst
	for i := range e.plan.Columns {
		column := &e.plan.Columns[i]
		var err error
		if r, err = e.appendCell(r, column); err != nil {
			return dst, rejectColumn(column.Name, err)
		}
	}
	return r, nil
}

func rejectColumn(name string, err error) error {
	return &decode.RejectError{Column: name, Reason: err.Error()}
}

// begin turns to the reader's record.
func (e *Encoder) begin(ctx context.Context, reader *decode.Reader) (err error) {
	clear(e.found)
	if cap(e.scratch) > keptScratch {
		e.scratch = nil
	}
	e.reader = reader
	e.change, err = reader.Change(ctx)
	return err
}

// read fills e.found from a record that holds a row.
func (e *Encoder) read(ctx context.Context) error {
	if err := e.checkValue(); err != nil {
		return err
	}
	for _, r := range e.plan.layout.roots {
		v, err := e.readRoot(ctx, r)
		if err != nil {
			return err
		}
		e.found[r.place].value = v
		if err := e.descend(&r.node); err != nil {
			return err
		}
	}
	e.fillMarks()
	e.watchSources()
	return nil
}

// readRoot returns a part of the record, or nil where it is absent.
func (e *Encoder) readRoot(ctx context.Context, r *root) (*decode.Value, error) {
	rec, part := e.reader.Record(), &e.parts[r.place]
	switch r.kind {
	case RootValue:
		e.raw[r.place] = rec.Value
		return e.change.Row, nil
	case RootKey:
		e.raw[r.place] = rec.Key
		if r.structured {
			return e.reader.KeyFields(ctx)
		}
		return e.reader.Key(ctx)
	case RootHeader:
		e.readHeaders(&r.node, rec.Headers)
		return nil, nil
	case RootOp:
		return e.change.Code, nil
	case RootBefore:
		return e.reader.Before(e.change)
	case RootSource:
		return e.change.Source, nil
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

// checkValue rejects a value that can fill no column.
func (e *Encoder) checkValue() error {
	v := e.change.Row
	switch {
	case !e.plan.needsObject || v.Kind == decode.Object:
		return nil
	case v.Kind == decode.Invalid:
		return v.Err()
	}
	return &decode.RejectError{Reason: fmt.Sprintf(
		"the record's value is of type %s, not an object with fields: to store it whole, take a column from value under columns", v.Kind)}
}

// readHeaders fills the places of the headers that columns name.
func (e *Encoder) readHeaders(n *node, headers []kgo.RecordHeader) {
	e.headers, e.headerNames = e.headers[:0], e.headerNames[:0]
	for i := range headers {
		start := len(e.headerNames)
		e.headerNames = append(e.headerNames, headers[i].Key...)
		e.headers = append(e.headers, decode.Integer(int64(i)))
		e.headers[i].Name = e.headerNames[start:]
	}
	e.match(n.fields, e.headers)
	for _, child := range n.named {
		at, part := &e.found[child.place], &e.parts[child.place]
		if at.value == nil {
			continue
		}
		raw := headers[at.value.Int()].Value
		at.value, *part, e.raw[child.place] = part, decode.Value{}, raw
		if raw != nil {
			*part = decode.Text(raw)
		}
	}
}

// descend fills the places beneath a node. Those that the value lacks stay absent.
func (e *Encoder) descend(n *node) error {
	at := e.found[n.place]
	v := at.value
	if v == nil || n.isLeaf() {
		return nil
	}
	// The value itself is left as its format has it: a line of text has no fields.
	if v.Kind == decode.String && v != e.change.Row && n.leadsInto(v.Data()) {
		var err error
		if e.parts[n.place], err = e.reader.ParseJSON(v.Data()); err != nil {
			e.parts[n.place] = notJSON
		}
		v = &e.parts[n.place]
	}
	if at.ambiguous || v.Kind == decode.Invalid {
		e.spoil(n, found{value: v, ambiguous: at.ambiguous})
		return nil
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

// spoil passes what is wrong with a node to every place beneath it, so that the rejection names a column.
func (e *Encoder) spoil(n *node, fault found) {
	for _, child := range n.named {
		e.found[child.place] = fault
		e.spoil(child.node, fault)
	}
	for _, child := range n.items {
		e.found[child.place] = fault
		e.spoil(child.node, fault)
	}
}

func (e *Encoder) appendCell(dst []byte, column *Planned) ([]byte, error) {
	at := &e.found[column.place]
	switch v := at.value; {
	case v == nil && column.Key:
		return dst, errKeyAbsent
	case v == nil && column.HasDefault:
		return row.AppendDefault(dst), nil
	case at.ambiguous:
		return dst, errAmbiguous
	case column.codec.isNull(v):
		if column.Key {
			return dst, errKeyNull
		}
		return row.AppendNull(dst), nil
	case column.verbatim && v.Kind != decode.Bytes && e.raw[column.place] != nil:
		return row.AppendCell(dst, e.raw[column.place]), nil
	case v.Kind == decode.Invalid:
		return dst, v.Err()
	}
	start := len(dst)
	encode := column.codec.encode
	if e.isSchemaless(column) {
		encode = column.schemaless
	}
	dst, err := encode(e, row.BeginCell(dst), at.value)
	if err != nil {
		return dst, err
	}
	row.Cell(dst[start:]).End()
	return dst, nil
}

func (e *Encoder) isSchemaless(column *Planned) bool {
	c := e.change
	if c.Schemaless != c.SchemalessKey && column.source.Root == RootKey {
		return c.SchemalessKey
	}
	return c.Schemaless
}
