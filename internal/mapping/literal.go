package mapping

import (
	"bytes"
	"errors"
	"strings"

	"oncesink/internal/decode"
)

// Left to Postgres, a time inside a literal would be read in the session's zone
// and DateStyle, and a key would be rounded. So the elements of such literals
// are taken out and encoded. What lies between them is Postgres's to check.

var errLiteral = errors.New("the string is not a Postgres literal of the column's type")

// cutElement reads an element up to the first of the stops that is not quoted
// or escaped. Arrays differ from ranges and composites: they drop spaces
// around an element, and "" inside quotes is not a quote.
func cutElement(literal []byte, stops string, inArray bool) (text, rest []byte, err error) {
	quoted, kept := false, 0
	for i := 0; i < len(literal); i++ {
		c := literal[i]
		switch more := i+1 < len(literal); {
		case c == '\\' && more, c == '"' && quoted && !inArray && more && literal[i+1] == '"':
			i++
			text = append(text, literal[i])
		case c == '"':
			quoted = !quoted
		case !quoted && strings.IndexByte(stops, c) >= 0:
			return text[:kept], literal[i:], nil
		default:
			if text = append(text, c); inArray && !quoted && isSpace(c) {
				continue
			}
		}
		kept = len(text)
	}
	return nil, nil, errLiteral
}

// rewriteElement appends the element at the start of literal, and returns what follows it.
func (e *Encoder) rewriteElement(dst, literal []byte, c *codec, stops string, inArray bool) (_, rest []byte, err error) {
	text, rest, err := cutElement(literal, stops, inArray)
	if err != nil {
		return dst, nil, err
	}
	written := literal[:len(literal)-len(rest)]
	if len(written) == 0 || inArray && isWord(trimSpace(written), "null") {
		return append(dst, written...), rest, nil
	}
	if !c.guarded {
		c = &codec{encode: encodeText}
	}
	v := decode.Text(text)
	dst, err = e.appendElement(dst, c, &v, "")
	return dst, rest, err
}

func (a *arrayType) rewrite(e *Encoder, dst, literal []byte) ([]byte, error) {
	// Bounds such as [0:1]= may come before the first brace.
	rest := bytes.TrimLeft(literal, "[]:=+-0123456789 ")
	if len(rest) == 0 || rest[0] != '{' {
		return dst, errLiteral
	}
	dst = append(dst, literal[:len(literal)-len(rest)]...)
	stops := "{}" + string(rune(a.delimiter))
	for len(rest) > 0 {
		if c := rest[0]; isSpace(c) || strings.IndexByte(stops, c) >= 0 {
			dst, rest = append(dst, c), rest[1:]
			continue
		}
		var err error
		if dst, rest, err = e.rewriteElement(dst, rest, &a.element, stops, true); err != nil {
			return dst, err
		}
	}
	return dst, nil
}

func (r *rangeType) rewrite(e *Encoder, dst, literal []byte) ([]byte, error) {
	dst, rest, err := r.rewriteFirst(e, dst, literal)
	if err == nil && len(rest) > 0 {
		err = errLiteral
	}
	return dst, err
}

// rewriteFirst appends the range at the start of literal, and returns what follows it.
func (r *rangeType) rewriteFirst(e *Encoder, dst, literal []byte) (_, rest []byte, err error) {
	const empty = "empty"
	if len(literal) >= len(empty) && isWord(literal[:len(empty)], empty) {
		return append(dst, empty...), literal[len(empty):], nil
	}
	rest = literal
	for _, openers := range [...]string{"[(", ","} {
		if len(rest) == 0 || strings.IndexByte(openers, rest[0]) < 0 {
			return dst, nil, errLiteral
		}
		if dst, rest, err = e.rewriteElement(append(dst, rest[0]), rest[1:], &r.bound, ",)]", false); err != nil {
			return dst, nil, err
		}
	}
	if rest[0] == ',' {
		return dst, nil, errLiteral
	}
	return append(dst, rest[0]), rest[1:], nil
}

func (m *multirangeType) rewrite(e *Encoder, dst, literal []byte) ([]byte, error) {
	for len(literal) > 0 {
		if c := literal[0]; isSpace(c) || c == '{' || c == ',' || c == '}' {
			dst, literal = append(dst, c), literal[1:]
			continue
		}
		var err error
		if dst, literal, err = m.rewriteFirst(e, dst, literal); err != nil {
			return dst, err
		}
	}
	return dst, nil
}

func (c *compositeType) rewrite(e *Encoder, dst, literal []byte) ([]byte, error) {
	opener := byte('(')
	for i := range c.attributes {
		if len(literal) == 0 || literal[0] != opener {
			return dst, errLiteral
		}
		var err error
		if dst, literal, err = e.rewriteElement(append(dst, opener), literal[1:], &c.attributes[i].codec, ",)", false); err != nil {
			return dst, err
		}
		opener = ','
	}
	if string(literal) != ")" {
		return dst, errLiteral
	}
	return append(dst, ')'), nil
}
