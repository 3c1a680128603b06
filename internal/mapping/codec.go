package mapping

import (
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"oncesink/config"
	"oncesink/internal/decode"
	"oncesink/internal/row"
)

var errKeyRounded = errors.New("the key would be rounded to fit its type: widen the column, or set round: true in its entry under columns")

// encodeFunc appends a value that is neither NULL nor Invalid. Its errors hold
// nothing of the value, since they become a dead letter's reason.
type encodeFunc func(e *Encoder, dst []byte, v *decode.Value) ([]byte, error)

// codec writes values of one type.
type codec struct {
	encode encodeFunc
	// text turns encode's binary format into text input. It is nil where encode writes text.
	text func(dst, value []byte) []byte
	// takesArrays is set where an array is one value of the type, not a list of them.
	takesArrays bool
	// takesNull is set where JSON's null is a value of the type.
	takesNull bool
	// guarded is set where Postgres's own text input would break a rule of the
	// mapping, so that even text inside a literal must pass through encode.
	guarded bool
}

// isNull reports whether a value, or its absence, is NULL in the type.
func (c *codec) isNull(v *decode.Value) bool {
	return v == nil || v.Kind == decode.Null && (!c.takesNull || !v.IsJSONNull())
}

func (c *codec) appendText(dst, value []byte) []byte {
	if c.text == nil {
		return append(dst, value...)
	}
	return c.text(dst, value)
}

// rules are the settings that hold for a column and for every value nested in it.
type rules struct {
	config.Column
	zone     *time.Location
	decimals config.Decimals
	key      bool
}

// exact reports whether a value that would be rounded must be rejected instead.
func (r *rules) exact() bool { return r.key && !r.Round }

// codecBuilder makes the codecs of one column.
type codecBuilder struct {
	rules
	layout *layout
	// reportsAs is the source of the value being built for, where the fields that a composite drops are reported.
	reportsAs *Source
}

func (b *codecBuilder) build(t *row.Type) (codec, error) {
	switch t.Kind {
	case row.Array:
		return b.array(t)
	case row.Range:
		return b.rangeOf(t)
	case row.Multirange:
		return b.multirange(t)
	case row.Composite:
		return b.composite(t)
	case row.Enum:
		return b.text(t), nil
	default:
		return b.base(t)
	}
}

func (b *codecBuilder) base(t *row.Type) (codec, error) {
	switch t.OID {
	case pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID, pgtype.NameOID:
		return b.text(t), nil
	case pgtype.Int2OID:
		return b.integer(2), nil
	case pgtype.Int4OID:
		return b.integer(4), nil
	case pgtype.Int8OID:
		return b.integer(8), nil
	case pgtype.NumericOID:
		return b.numeric(t), nil
	case pgtype.Float4OID:
		return b.float(32), nil
	case pgtype.Float8OID:
		return b.float(64), nil
	case pgtype.BoolOID:
		return codec{encode: encodeBool, text: boolText}, nil
	case pgtype.UUIDOID:
		return codec{encode: encodeUUID, text: uuidText}, nil
	case pgtype.ByteaOID:
		return b.bytea(), nil
	case pgtype.JSONOID:
		return jsonCodec(""), nil
	case pgtype.JSONBOID:
		return jsonCodec(jsonbVersion), nil
	case pgtype.DateOID:
		return b.date(), nil
	case pgtype.TimestampOID, pgtype.TimestamptzOID:
		return b.timestamp(t), nil
	case pgtype.TimeOID, pgtype.TimetzOID:
		return b.timeOfDay(t), nil
	case pgtype.IntervalOID:
		return b.interval(t)
	}
	return b.other(t), nil
}

// unwrapped returns the value inside an object of MongoDB's extended JSON. It lasts until the next call.
// Codecs ask only once a value is of no kind that they take, so that other values pay nothing.
func (e *Encoder) unwrapped(v *decode.Value) (*decode.Value, bool) {
	inner, ok := e.reader.Unwrapped(v)
	if ok {
		e.retyped = inner
	}
	return &e.retyped, ok
}

func errKind(v *decode.Value, want string) error {
	return fmt.Errorf("a value of type %s cannot be read as %s", v.Kind, want)
}
