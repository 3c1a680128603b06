package mapping

import (
	"bytes"
	"cmp"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"oncesink/config"
	"oncesink/internal/decode"
	"oncesink/internal/row"
)

// Without a schema, Debezium's JSON does not say which strings hold bytes,
// decimals or JSON. The column's type has to say it.

var (
	errDecimalSpelling = errors.New("without a schema, this string could be a Debezium decimal in base64: set decimals on the route to " +
		"base64 if the connector's decimal.handling.mode is precise (its default), and otherwise to string")
	errNoScale = errors.New("a decimal in base64 does not say its scale: make the column numeric(p,s) with the source's scale, " +
		"or have the connector send schemas or set decimal.handling.mode=string")
	errDigitsOrBase64 = errors.New("the string reads both as digits and as a decimal in base64: " +
		"make the column numeric(p,0) if its source is a decimal, and text if its source is text")
	errBinaryMode = errors.New("the text does not look like base64, as Debezium's bytes are by default: " +
		"set encoding to base64 or hex in the column's entry under columns")
)

// retyping gives a value the type that a schema would have given it, or returns it as it is.
type retyping func(e *Encoder, v *decode.Value) (decode.Value, error)

// schemaless returns what takes the place of a type's plain codec in such records. Its cells have the same format.
func (b *codecBuilder) schemaless(t *row.Type, plain codec) (codec, error) {
	if t.Kind == row.Array && t.Elem.Kind == row.Base {
		element, err := b.base(t.Elem)
		if err == nil {
			element, err = b.schemaless(t.Elem, element)
		}
		return arrayCodec(t, element), err
	}
	switch t.OID {
	case pgtype.TimestampOID:
		return b.schemalessTime(plain, b.inUTC().timestamp(t)), nil
	case pgtype.TimestamptzOID, pgtype.DateOID:
		return b.schemalessTime(plain, plain), nil
	}
	if retype := b.retypingOf(t); retype != nil {
		return retyped(plain, retype), nil
	}
	return plain, nil
}

func retyped(c codec, retype retyping) codec {
	encode := c.encode
	c.encode = func(e *Encoder, dst []byte, v *decode.Value) (_ []byte, err error) {
		if e.retyped, err = retype(e, v); err != nil || e.retyped.Kind == decode.Invalid {
			return dst, cmp.Or(err, e.retyped.Err())
		}
		return encode(e, dst, &e.retyped)
	}
	return c
}

func (b *codecBuilder) retypingOf(t *row.Type) retyping {
	if t.Kind != row.Base {
		return nil
	}
	switch t.Name {
	case "json", "jsonb", "hstore":
		return retypeJSON
	case "bytea":
		if b.Encoding == "" {
			return retypeBytes
		}
	case "bit":
		return retypeBits(int(t.Modifier))
	case "varbit":
		return retypeBits(0)
	case "int2", "int4", "int8":
		return numberColumn{spelling: b.decimals, hasScale: true, integer: true}.retype
	case "float4", "float8":
		return numberColumn{spelling: b.decimals}.retype
	case "money":
		return numberColumn{spelling: b.decimals, hasScale: true, scale: moneyScale}.retype
	case "numeric":
		_, scale, bounded := numericBounds(t)
		return numberColumn{spelling: b.decimals, hasScale: bounded, scale: scale}.retype
	}
	return nil
}

// retypeJSON leaves a string that is not JSON a string: its source is a text column.
func retypeJSON(e *Encoder, v *decode.Value) (decode.Value, error) {
	if v.Kind == decode.String {
		if document, err := e.reader.ParseJSON(v.Data()); err == nil {
			return document, nil
		}
	}
	return *v, nil
}

func retypeBytes(e *Encoder, v *decode.Value) (decode.Value, error) {
	// Hexadecimal digits are valid base64 too, but base64 this long is hardly ever made only of them.
	const telltale = 8
	if v.Kind != decode.String {
		return *v, nil
	}
	decoded, ok := e.reader.Base64(v)
	if !ok || len(v.Data()) >= telltale && len(bytes.TrimLeft(v.Data(), "0123456789abcdef")) == 0 {
		return *v, errBinaryMode
	}
	return decoded, nil
}

func retypeBits(length int) retyping {
	return func(e *Encoder, v *decode.Value) (decode.Value, error) {
		if decoded, ok := e.reader.Base64(v); ok {
			return e.reader.Bits(decoded.Data(), length), nil
		}
		return *v, nil
	}
}

// numberColumn is what a column knows about the decimals that are bound for it.
type numberColumn struct {
	spelling          config.Decimals
	scale             int
	hasScale, integer bool
}

func (c numberColumn) retype(e *Encoder, v *decode.Value) (decode.Value, error) {
	if v.Kind == decode.Object {
		return e.reader.VariableScale(v), nil
	}
	if v.Kind != decode.String || c.spelling == config.DecimalsString || !c.hasScale && string(v.Data()) == "Infinity" {
		return *v, nil
	}
	unscaled, ok := e.reader.Base64(v)
	switch {
	case !ok || len(unscaled.Data()) == 0: // Such as 12.50, which can only be digits.
		return *v, nil
	case c.spelling == "":
		return *v, errDecimalSpelling
	case !c.hasScale:
		return *v, errNoScale
	case c.integer && e.isNumber(v):
		return *v, errDigitsOrBase64
	}
	return e.reader.Unscaled(&unscaled, c.scale), nil
}

// inUTC keeps time_zone from moving a number that counts a wall clock as if it were UTC.
func (b *codecBuilder) inUTC() *codecBuilder {
	inUTC := *b
	inUTC.zone = time.UTC
	return &inUTC
}

// schemalessTime knows Debezium's stand-ins for the infinities, and gives numbers to counts.
func (b *codecBuilder) schemalessTime(plain, counts codec) codec {
	other := plain.encode
	plain.encode = func(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
		if v = decode.OrInfinity(v, b.Epoch); v.Kind == decode.Number {
			return counts.encode(e, dst, v)
		}
		return other(e, dst, v)
	}
	return plain
}
