package decode

import (
	"bytes"
	"context"
	"slices"

	"oncesink/config"
)

// Op is what a record does to its row.
type Op uint8

// The operations.
const (
	// OpNone is that of a plain record, which names no operation.
	OpNone Op = iota
	OpCreate
	// OpRead is a row of a snapshot.
	OpRead
	// OpUpsert is a create or an update: a flattened event that says only that it is no delete.
	OpUpsert
	OpUpdate
	OpDelete
	OpTruncate
	OpTombstone
	// OpMessage is a logical decoding message, which is about no row.
	OpMessage
	// OpUnknown is that of a flattened event whose marks cannot be read.
	OpUnknown
)

// The fields in which Debezium's ExtractNewRecordState leaves the operation. OpField may be a header too.
const (
	OpField      = "__op"
	DeletedField = "__deleted"
)

var deleteCode = Text([]byte("d"))

// Change is a record's value, out of its envelope. It lasts until the Reader's next Reset.
type Change struct {
	Op Op
	// Row is the value itself, or an event's after; that of a delete is its before.
	// It is an empty object where an event has none, and nil for a tombstone.
	Row *Value
	// Code is the operation as the record spells it, and Source is a whole event's source. Either may be nil.
	Code, Source *Value
	// Flattened is set where the row was not inside an event, but names an operation.
	Flattened bool
	// Rowless is set where an event has no row, and Row stands in for one.
	Rowless bool
	// Schemaless is set on Debezium's JSON with no schema, in which strings stand for bytes, decimals and JSON.
	Schemaless bool
	// SchemalessKey says the same of the key, once KeyFields has read it. A connector converts the two apart.
	SchemalessKey bool

	before *Value
}

// Change decodes the record's value. The error is a *RejectError, or a failure to get a schema from the registry.
// The value is parsed once, however many routes ask; each of them may then expand as much of it as the first.
func (r *Reader) Change(ctx context.Context) (*Change, error) {
	if !r.parsed.done {
		err := r.parse(ctx)
		r.parsed = parsed{done: true, err: err, hasSchema: r.hasSchema, budget: r.budget}
	}
	if r.parsed.err != nil {
		return nil, r.parsed.err
	}
	r.hasSchema, r.budget = r.parsed.hasSchema, r.parsed.budget
	return &r.change, nil
}

func (r *Reader) parse(ctx context.Context) error {
	c, d := &r.change, r.decoder
	*c, r.hasSchema = Change{Op: OpTombstone}, d.value.format != config.FormatJSON
	if r.record.Value == nil {
		return nil
	}
	var err error
	if r.value, err = r.read(ctx, &d.value, r.record.Value, &r.lastValue); err != nil {
		return err
	}
	enveloped := d.envelope != config.EnvelopeNone
	if enveloped && r.value.Kind == Null { // Connect writes a tombstone as a null payload.
		return nil
	}
	c.Op, c.Row = OpNone, &r.value
	if err := r.readOp(c); err != nil {
		return err
	}
	c.Schemaless = r.isSchemaless()
	if enveloped || c.Op != OpNone {
		err = r.markUnavailable(c.Row)
	}
	return err
}

func (r *Reader) isSchemaless() bool {
	isDebezium := r.change.Op != OpNone
	if r.change.Op == OpTombstone { // Any producer sends those, and the key must read as it does beside a value.
		isDebezium = r.decoder.envelope == config.EnvelopeDebezium
	}
	return !r.hasSchema && (isDebezium || r.decoder.debeziumDecimals)
}

// readOp tells whole events, flattened ones and plain records apart.
func (r *Reader) readOp(c *Change) error {
	var fields []Value
	if c.Row.Kind == Object {
		var err error
		if fields, err = r.Members(c.Row); err != nil {
			return err
		}
	}
	code, deleted := flattenedMarks(fields)
	wantsEvent := r.decoder.envelope == config.EnvelopeDebezium
	if code == nil && (!wantsEvent || lastNamed(fields, "source") == nil) {
		code = r.opHeader()
	}
	switch {
	case code != nil || deleted != nil:
		c.readFlattened(code, deleted)
	case wantsEvent:
		return r.readEvent(c, fields)
	}
	return nil
}

func flattenedMarks(fields []Value) (code, deleted *Value) {
	for i := range fields {
		switch field := &fields[i]; {
		case len(field.Name) == 0 || field.Name[0] != '_' || field.Kind == Null:
		case string(field.Name) == OpField:
			code = field
		case string(field.Name) == DeletedField:
			deleted = field
		}
	}
	return code, deleted
}

func (r *Reader) opHeader() *Value {
	for _, header := range slices.Backward(r.record.Headers) {
		if header.Key == OpField && header.Value != nil {
			r.headerCode = Text(bytes.Trim(header.Value, `"`)) // JsonConverter quotes it
			return &r.headerCode
		}
	}
	return nil
}

func (c *Change) readFlattened(code, deleted *Value) {
	c.Op, c.Code, c.Flattened = OpUpsert, code, true
	if code != nil {
		c.Op = opOf(code)
	}
	switch {
	case deleted == nil, spellsBool(deleted, false):
	case !spellsBool(deleted, true):
		c.Op = OpUnknown
	case c.Op != OpDelete:
		c.Op, c.Code = OpDelete, &deleteCode
	}
}

func spellsBool(v *Value, truth bool) bool {
	word := "false"
	if truth {
		word = "true"
	}
	return v.Kind == Bool && v.Bool() == truth || v.Kind == String && bytes.EqualFold(v.data, []byte(word))
}

func opOf(code *Value) Op {
	if code.Kind != String {
		return OpUnknown
	}
	switch string(code.data) {
	case "c":
		return OpCreate
	case "r":
		return OpRead
	case "u":
		return OpUpdate
	case "d":
		return OpDelete
	case "t":
		return OpTruncate
	case "m":
		return OpMessage
	default:
		return OpUnknown
	}
}

func (r *Reader) readEvent(c *Change, event []Value) error {
	c.Code, c.Source, c.before = lastNamed(event, "op"), lastNamed(event, "source"), lastNamed(event, "before")
	if c.Code == nil || c.Code.Kind != String {
		return reject("value: not a Debezium event, as it has no op, __op or __deleted; " +
			"for flattened events without those set envelope: connect")
	}
	c.Op = opOf(c.Code)
	if c.Op == OpUnknown {
		return errUnknownOp()
	}
	image := lastNamed(event, "after")
	if c.Op == OpDelete {
		image = c.before
	}
	r.value = r.rowOf(image)
	switch {
	case r.value.Kind == Object:
	case r.value.Kind == Null && c.Op != OpCreate && c.Op != OpRead:
		r.value, c.Rowless = container(Object, 0, 0), true
	default:
		return reject("value: the Debezium event has no row in after, or for a delete in before")
	}
	return nil
}

func errUnknownOp() error {
	return reject("value: the Debezium event's op is none of c, r, u, d and t")
}

// rowOf reads an event's before or after, which may be nil.
func (r *Reader) rowOf(image *Value) Value {
	switch {
	case image == nil:
		return Value{}
	case image.Kind == String: // MongoDB's connector sends the document as text, in JSON of its own.
		r.hasSchema = true
		return embeddedJSON(r, *image)
	}
	row := *image
	row.Name = nil
	return row
}

// Before returns the row as it was before a whole event's change, or nil. Its only error is a *RejectError.
func (r *Reader) Before(c *Change) (*Value, error) {
	if c.before == nil {
		return nil, nil
	}
	r.before = r.rowOf(c.before)
	return &r.before, r.markUnavailable(&r.before)
}

// FromMongoDB reports whether a whole event's source names MongoDB's connector.
func (r *Reader) FromMongoDB(c *Change) bool {
	if c.Source == nil {
		return false
	}
	connector, _ := r.Field(c.Source, "connector") // a source that cannot be read names none
	return connector != nil && string(connector.data) == "mongodb"
}

// DocumentID reads the id in the Kafka key of MongoDB's connector, which is the JSON of the document's _id, as text.
func (r *Reader) DocumentID(id *Value) (Value, bool) {
	if id.Kind != String {
		return Value{}, false
	}
	parsed := r.rowOf(id)
	return parsed, parsed.Kind != Invalid && parsed.Kind != Null
}

// Insertable returns nil for a change that becomes a row where the first record of a key is kept, and otherwise
// ErrSkip or a *RejectError: an update must not pass for a duplicate, nor a delete for a row. A log takes both.
func (d *Decoder) Insertable(c *Change, log bool) error {
	var change config.Change
	switch c.Op {
	case OpNone, OpCreate, OpRead, OpUpsert:
		return nil
	case OpTombstone:
		return ErrSkip
	case OpUpdate:
		change = config.ChangeUpdate
	case OpDelete:
		change = config.ChangeDelete
	case OpTruncate:
		change = config.ChangeTruncate
	case OpMessage:
		if !c.Flattened {
			return errUnknownOp()
		}
	case OpUnknown:
	}
	switch {
	case slices.Contains(d.skip, change):
		return ErrSkip
	case log:
		return nil
	case c.Op == OpUnknown, c.Op == OpMessage:
		return reject("value: __op is none of c, r, u, d and t, or __deleted is neither true nor false; " +
			"to store every such record, give the table a column of that name")
	}
	return reject("a Debezium %s needs keep: last, as this route only inserts; to pass over such events set skip: [%[1]s]", change)
}
