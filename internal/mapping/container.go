package mapping

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"oncesink/internal/decode"
	"oncesink/internal/row"
)

const maxDimensions = 6

var (
	errRagged     = errors.New("the nested arrays differ in length or depth, and a Postgres array is rectangular")
	errDimensions = errors.New("the arrays are nested deeper than Postgres's limit of 6 dimensions")
	errNotRange   = errors.New(`a range is [lower, upper], or an object of lower, upper and bounds, which is "[)", "[]", "(]" or "()"`)
)

// appendElement writes a value inside a literal: quoted, or as null says.
func (e *Encoder) appendElement(dst []byte, c *codec, v *decode.Value, null string) ([]byte, error) {
	switch {
	case c.isNull(v):
		return append(dst, null...), nil
	case v.Kind == decode.Invalid:
		return dst, v.Err()
	}
	start := len(dst)
	dst, err := c.encode(e, dst, v)
	if err != nil {
		return dst, err
	}
	textStart := start
	if c.text != nil {
		textStart = len(dst)
		dst = c.text(dst, dst[start:])
	}
	end := len(dst)
	return dropBetween(appendQuoted(dst, dst[textStart:]), start, end), nil
}

// appendQuoted quotes text in the way that arrays, ranges, composites and hstore all read.
func appendQuoted(dst, text []byte) []byte {
	dst = append(dst, '"')
	for _, c := range text {
		if c == '"' || c == '\\' {
			dst = append(dst, '\\')
		}
		dst = append(dst, c)
	}
	return append(dst, '"')
}

// appendList writes an array's items with a delimiter between them.
func (e *Encoder) appendList(dst []byte, v *decode.Value, delimiter byte, appendItem func([]byte, *decode.Value) ([]byte, error)) ([]byte, error) {
	items, err := e.reader.Members(v)
	for i := 0; i < len(items) && err == nil; i++ {
		if i > 0 {
			dst = append(dst, delimiter)
		}
		dst, err = appendItem(dst, &items[i])
	}
	return dst, err
}

// container is a type that is built from other values, or given as a literal in a string.
type container interface {
	// build writes an object or array as a literal.
	build(e *Encoder, dst []byte, v *decode.Value) ([]byte, error)
	// rewrite writes a literal again, with each element passed through its codec.
	rewrite(e *Encoder, dst, literal []byte) ([]byte, error)
}

func containerCodec(c container, guarded, takesArrays bool) codec {
	encode := func(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
		switch {
		case v.Kind != decode.String:
			return c.build(e, dst, v)
		case e.reader.ShapeOf(v) == decode.EnumSet:
			e.retyped = e.reader.Labels(v)
			return c.build(e, dst, &e.retyped)
		case guarded:
			return c.rewrite(e, dst, trimSpace(v.Data()))
		}
		return encodeText(e, dst, v)
	}
	return codec{encode: encode, guarded: guarded, takesArrays: takesArrays}
}

type arrayType struct {
	element   codec
	delimiter byte
}

func (b *codecBuilder) array(t *row.Type) (codec, error) {
	element, err := b.build(t.Elem)
	return arrayCodec(t, element), err
}

func arrayCodec(t *row.Type, element codec) codec {
	return containerCodec(&arrayType{element, cmp.Or(t.Elem.Delimiter, ',')}, element.guarded, true)
}

func (a *arrayType) build(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	if v.Kind != decode.Array {
		return dst, errKind(v, "an array")
	}
	// The first item at each depth sets the length that the others must have.
	var lengths [maxDimensions]int
	depth := 0
	for first := v; depth == 0 || a.isDimension(first); depth++ {
		if depth == maxDimensions {
			return dst, errDimensions
		}
		items, err := e.reader.Members(first)
		if err != nil {
			return dst, err
		}
		if lengths[depth], first = len(items), nil; len(items) > 0 {
			first = &items[0]
		}
	}
	out, err := a.appendDimension(e, dst, v, lengths[:depth])
	if err == nil && lengths[depth-1] == 0 { // Postgres has one empty array, of no dimensions.
		return append(dst, "{}"...), nil
	}
	return out, err
}

func (a *arrayType) isDimension(v *decode.Value) bool {
	return v != nil && v.Kind == decode.Array && !a.element.takesArrays
}

func (a *arrayType) appendDimension(e *Encoder, dst []byte, v *decode.Value, lengths []int) ([]byte, error) {
	count := 0
	dst, err := e.appendList(append(dst, '{'), v, a.delimiter, func(dst []byte, item *decode.Value) ([]byte, error) {
		count++
		switch nested := len(lengths) > 1; {
		case a.isDimension(item) != nested:
			return dst, errRagged
		case nested:
			return a.appendDimension(e, dst, item, lengths[1:])
		}
		return e.appendElement(dst, &a.element, item, "NULL")
	})
	if err == nil && count != lengths[0] {
		err = errRagged
	}
	return append(dst, '}'), err
}

type rangeType struct{ bound codec }

func (b *codecBuilder) rangeOf(t *row.Type) (codec, error) {
	bound, err := b.build(t.Elem)
	return containerCodec(&rangeType{bound}, bound.guarded, true), err
}

func (r *rangeType) build(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	members, err := e.reader.Members(v)
	if err != nil {
		return dst, err
	}
	var lower, upper *decode.Value
	brackets := "[)"
	switch {
	case v.Kind == decode.Array && len(members) == 2:
		lower, upper = &members[0], &members[1]
	case v.Kind == decode.Object:
		for i := range members {
			switch member := &members[i]; {
			case isWord(member.Name, "lower"):
				lower = member
			case isWord(member.Name, "upper"):
				upper = member
			case isWord(member.Name, "bounds") && member.Kind == decode.String &&
				slices.Contains([]string{"[)", "[]", "(]", "()"}, borrow(member.Data())):
				brackets = borrow(member.Data())
			default: // Ignoring a field would turn {"from": 1} into the range of everything.
				return dst, errNotRange
			}
		}
	default:
		return dst, errNotRange
	}
	if dst, err = e.appendElement(append(dst, brackets[0]), &r.bound, lower, ""); err != nil {
		return dst, err
	}
	dst, err = e.appendElement(append(dst, ','), &r.bound, upper, "")
	return append(dst, brackets[1]), err
}

type multirangeType struct{ rangeType }

func (b *codecBuilder) multirange(t *row.Type) (codec, error) {
	bound, err := b.build(t.Elem.Elem)
	return containerCodec(&multirangeType{rangeType{bound}}, bound.guarded, true), err
}

func (m *multirangeType) build(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	if v.Kind != decode.Array {
		return dst, errKind(v, "an array of ranges")
	}
	dst, err := e.appendList(append(dst, '{'), v, ',', func(dst []byte, item *decode.Value) ([]byte, error) {
		if item.Kind == decode.String {
			return m.rangeType.rewrite(e, dst, trimSpace(item.Data()))
		}
		return m.rangeType.build(e, dst, item)
	})
	return append(dst, '}'), err
}

type compositeType struct {
	fields     *matcher
	attributes []attribute
}

type attribute struct {
	name  string
	codec codec
	place int
}

func (b *codecBuilder) composite(t *row.Type) (codec, error) {
	c := &compositeType{fields: b.layout.newMatcher()}
	if b.reportsAs != nil {
		c.fields.reportAs(*b.reportsAs)
	}
	guarded := false
	for _, a := range t.Attributes {
		inner := *b
		if b.reportsAs != nil {
			inner.reportsAs = new(b.reportsAs.then(FieldStep(a.Name)))
		}
		built, err := inner.build(a.Type)
		if err != nil {
			return codec{}, err
		}
		place := b.layout.newPlace()
		c.fields.addByName(a.Name, place)
		c.attributes = append(c.attributes, attribute{a.Name, built, place})
		guarded = guarded || built.guarded
	}
	return containerCodec(c, guarded, false), nil
}

func (c *compositeType) build(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	if v.Kind != decode.Object {
		return dst, errKind(v, "an object with the composite type's fields")
	}
	members, err := e.reader.Members(v)
	if err != nil {
		return dst, err
	}
	for i := range c.attributes { // In an array, the previous item's fields are still here.
		e.found[c.attributes[i].place] = found{}
	}
	e.match(c.fields, members)
	dst = append(dst, '(')
	for i := range c.attributes {
		a := &c.attributes[i]
		if i > 0 {
			dst = append(dst, ',')
		}
		if at := e.found[a.place]; at.ambiguous {
			err = errAmbiguous
		} else {
			dst, err = e.appendElement(dst, &a.codec, at.value, "")
		}
		if err != nil {
			return dst, fmt.Errorf("attribute %q: %w", a.name, err)
		}
	}
	return append(dst, ')'), nil
}
