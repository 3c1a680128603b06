package decode

import (
	"bytes"
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"
)

var (
	byteOrderMark = []byte("\xef\xbb\xbf")
	anyNames      = jsontext.AllowDuplicateNames(true)
	anyUnicode    = jsontext.AllowInvalidUTF8(true)
)

// notUTF8 spoils a name that was bad Unicode, so that it equals no real name.
const notUTF8 = 0xff

// jsonScanner reads JSON in place: given a bytes.Buffer, jsontext copies nothing.
type jsonScanner struct {
	jsontext.Decoder
	input bytes.Buffer
}

func (s *jsonScanner) start(text []byte, flawed bool) {
	s.input = *bytes.NewBuffer(text[:len(text):len(text)])
	if flawed {
		s.Reset(&s.input, anyNames, anyUnicode)
	} else {
		s.Reset(&s.input, anyNames)
	}
}

// ParseJSON validates text, such as a String's, as one JSON document.
// Its only error is a *RejectError.
func (r *Reader) ParseJSON(text []byte) (Value, error) {
	text = trimSpace(bytes.TrimPrefix(text, byteOrderMark))
	if r.tooDeep(text) {
		return Value{}, errTooDeep()
	}
	mark := len(r.values)
	v, err := r.scanDocument(text, false)
	if err != nil {
		// Bad Unicode spoils only the fields that hold it, which a second pass finds.
		r.truncate(mark)
		v, err = r.scanDocument(text, true)
	}
	if err == nil {
		return v, nil
	}
	// The library's messages quote the record, so only the position is passed on.
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok && !errors.Is(err, io.ErrUnexpectedEOF) {
		return v, malformed("not valid JSON at byte %d", syntax.ByteOffset)
	}
	if _, ok := errors.AsType[*RejectError](err); ok {
		return v, err
	}
	return v, malformed("not valid JSON: it ends too soon")
}

func trimSpace(text []byte) []byte {
	if len(text) > 0 && text[0] > ' ' && text[len(text)-1] > ' ' {
		return text
	}
	return bytes.Trim(text, " \t\r\n")
}

// tooDeep scans only documents that have enough brackets to pass the limit.
func (r *Reader) tooDeep(text []byte) bool {
	if len(text) <= MaxDepth || bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) <= MaxDepth {
		return false
	}
	r.json.start(text, true)
	for r.json.StackDepth() <= MaxDepth {
		if _, err := r.json.ReadToken(); err != nil {
			return false
		}
	}
	return true
}

func (r *Reader) scanDocument(text []byte, flawed bool) (Value, error) {
	var v Value
	if len(text) > 0 && text[0] == '{' {
		v = Value{Kind: Object, data: text, flawed: flawed}
		if err := r.expand(&v); err != nil {
			return v, err
		}
	} else {
		r.json.start(text, flawed)
		raw, err := r.json.ReadValue()
		if err != nil {
			return v, err
		}
		r.setJSON(&v, raw, flawed)
	}
	if end := r.json.InputOffset(); end < int64(len(text)) {
		return v, malformed("not valid JSON at byte %d: more follows the first value", end)
	}
	return v, nil
}

// expand puts the members of a container's JSON text in the arena.
func (r *Reader) expand(v *Value) error {
	scanner := &r.json
	scanner.start(v.data, v.flawed)
	if _, err := scanner.ReadToken(); err != nil {
		return err
	}
	first := len(r.values)
	for next := scanner.PeekKind(); next != '}' && next != ']'; next = scanner.PeekKind() {
		raw, err := scanner.ReadValue()
		if err != nil {
			return err
		}
		var name []byte
		if v.Kind == Object {
			name, _ = r.unquote(raw, false)
			if raw, err = scanner.ReadValue(); err != nil {
				return err
			}
		}
		if len(r.values) >= MaxValues {
			return errTooMany()
		}
		r.values = append(r.values, Value{Name: name})
		r.setJSON(&r.values[len(r.values)-1], raw, v.flawed)
	}
	if _, err := scanner.ReadToken(); err != nil {
		return err
	}
	v.n, v.m, v.lazy = int64(first), int32(len(r.values)-first), false
	return nil
}

// setJSON fills a blank value from valid JSON text, which may be flawed if suspect.
func (r *Reader) setJSON(v *Value, raw jsontext.Value, suspect bool) {
	switch raw[0] {
	case '"':
		if text, ok := r.unquote(raw, suspect); ok {
			v.Kind, v.data = String, text
		} else {
			v.set(invalid(reasonUnicode))
		}
	case '{', '[':
		v.Kind, v.data, v.lazy = Object, raw, true
		v.flawed = suspect && !raw.IsValid(anyNames)
		if raw[0] == '[' {
			v.Kind = Array
		}
	case 't':
		v.Kind, v.n = Bool, 1
	case 'f':
		v.Kind = Bool
	case 'n':
	default:
		v.Kind, v.data = Number, raw
	}
}

// unquote returns a JSON string's text. Where that is bad Unicode it returns
// false, and text that ends in notUTF8.
func (r *Reader) unquote(raw []byte, suspect bool) ([]byte, bool) {
	if !suspect && bytes.IndexByte(raw, '\\') < 0 {
		return raw[1 : len(raw)-1], true
	}
	text, err := jsontext.AppendUnquote(r.text, raw)
	if err != nil {
		text = append(text, notUTF8)
	}
	return r.keep(text), err == nil
}
