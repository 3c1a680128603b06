package mapping

import (
	"errors"
	"slices"

	"oncesink/internal/decode"
	"oncesink/internal/row"
)

const moneyScale = 2

var errOneByte = errors.New(`the text is longer than the one byte of type "char"`)

// other serves the remaining base types, which are known by name since an
// extension's OIDs differ between databases. Strings go to the type's text
// input as they are, and so does the JSON of objects and arrays unless the
// type has a spelling of its own for them.
func (b *codecBuilder) other(t *row.Type) codec {
	switch t.Name {
	case "citext":
		return codec{encode: encodeText, text: sameText}
	case "hstore":
		return codec{encode: encodeHstore}
	case "vector", "halfvec":
		return codec{encode: coordinates("[]"), takesArrays: true}
	case "sparsevec":
		return codec{encode: objectsAs(encodeSparseVector, encodeText)}
	case "point":
		return codec{encode: objectsAs(encodePoint, coordinates("()")), takesArrays: true}
	case "line":
		return codec{encode: objectsAs(encodeLine, encodeText)}
	case "lseg":
		return codec{encode: objectsAs(encodeSegment, encodeText)}
	case "box":
		return codec{encode: objectsAs(encodeBox, encodeText)}
	case "path":
		return codec{encode: objectsAs(encodePath, encodeText)}
	case "polygon":
		return codec{encode: objectsAs(encodePolygon, encodeText)}
	case "circle":
		return codec{encode: objectsAs(encodeCircle, encodeText)}
	case "cube":
		return codec{encode: coordinates("()"), takesArrays: true}
	case "money":
		return codec{encode: b.encodeMoney, guarded: b.key}
	case "bit", "varbit":
		return codec{encode: encodeBits}
	case "char":
		return codec{encode: encodeOneByte, guarded: true}
	case "geometry", "geography":
		return codec{encode: encodeGeometry}
	}
	return codec{encode: func(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
		if v.Kind == decode.Bytes {
			return dst, errKind(v, t.Name)
		}
		return encodeText(e, dst, v)
	}}
}

func encodeHstore(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	if v.Kind != decode.Object {
		return encodeText(e, dst, v)
	}
	members, err := e.reader.Members(v)
	if err != nil {
		return dst, err
	}
	text := codec{encode: encodeText}
	// hstore keeps any one of a repeated key, so only the last is sent.
	sent := make(map[string]bool, len(members))
	for i := range slices.Backward(members) {
		member := &members[i]
		if sent[borrow(member.Name)] {
			continue
		}
		if sent[borrow(member.Name)] = true; len(sent) > 1 {
			dst = append(dst, ',')
		}
		name := decode.Text(member.Name)
		if dst, err = e.appendElement(dst, &text, &name, ""); err != nil {
			return dst, err
		}
		if dst, err = e.appendElement(append(dst, "=>"...), &text, member, "NULL"); err != nil {
			return dst, err
		}
	}
	return dst, nil
}

// encodeMoney spells numbers out, since money's input has no exponents.
func (r *rules) encodeMoney(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	d, err := e.decimalOf(v, "")
	switch {
	case err != nil && v.Kind == decode.String:
		return encodeText(e, dst, v)
	case err != nil:
		return dst, err
	case r.exact() && !d.fits(moneyScale):
		return dst, errKeyRounded
	}
	return d.appendText(dst), nil
}

func encodeBits(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	switch {
	case v.Kind == decode.Bytes:
		return dst, errKind(v, "a bit string")
	case v.Kind != decode.Bool:
		return encodeText(e, dst, v)
	case v.Bool():
		return append(dst, '1'), nil
	}
	return append(dst, '0'), nil
}

func encodeOneByte(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	out, err := encodeText(e, dst, v)
	if len(out)-len(dst) > 1 {
		return dst, errOneByte
	}
	return out, err
}
