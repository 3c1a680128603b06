package mapping

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"

	"oncesink/config"
	"oncesink/internal/decode"
	"oncesink/internal/row"
)

const (
	// varlenaHeader is added to the length or precision in a typmod.
	varlenaHeader = 4
	nameTypeBytes = 63
	jsonbVersion  = "\x01"
	uuidBytes     = 16
)

var (
	errNUL      = errors.New("the text holds a NUL character, which Postgres cannot store")
	errLongName = errors.New("the text is longer than the 63 bytes of type name")
	errNotBool  = errors.New("the value is not a boolean: true, false, yes, no, on, off, 1 or 0")
	errNotUUID  = errors.New("the value is not a UUID of 32 hexadecimal digits")
	errNotBytea = errors.New(`the text is not bytea input, such as \x01ff: set encoding to base64 or hex in the column's entry under columns`)

	errEncodedBytes = errors.New("the text looks like bytes that Debezium has encoded: " +
		"set encoding to base64 or hex, as its binary.handling.mode is, in the column's entry under columns")
)

// encodeText appends any value as text that Postgres can store.
func encodeText(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	if v.Kind != decode.String && v.Kind != decode.UUID {
		if v.Kind == decode.Object {
			if inner, ok := e.unwrapped(v); ok {
				return encodeText(e, dst, inner)
			}
		}
		return e.reader.AppendText(dst, v)
	}
	if bytes.IndexByte(v.Data(), 0) >= 0 {
		return dst, errNUL
	}
	return append(dst, v.Data()...), nil
}

func sameText(dst, value []byte) []byte { return append(dst, value...) }

// text serves the types whose binary format is their text.
func (b *codecBuilder) text(t *row.Type) codec {
	limit := int(t.Modifier) - varlenaHeader
	switch {
	case t.OID == pgtype.NameOID:
		return codec{encode: encodeName, text: sameText, guarded: true}
	case b.key && limit > 0:
		return codec{encode: boundedKey(limit, t.OID == pgtype.BPCharOID), text: sameText, guarded: true}
	}
	return codec{encode: encodeText, text: sameText}
}

// encodeName refuses what name's text input would cut and its binary input refuse.
func encodeName(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	out, err := encodeText(e, dst, v)
	if len(out)-len(dst) > nameTypeBytes {
		return dst, errLongName
	}
	return out, err
}

// boundedKey refuses a key past the limit, even by trailing spaces, which Postgres would cut.
func boundedKey(limit int, padded bool) encodeFunc {
	errTooLong := fmt.Errorf("the key is longer than the column's %d characters, and a key is never cut: widen the column", limit)
	return func(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
		out, err := encodeText(e, dst, v)
		if err != nil {
			return dst, err
		}
		text := out[len(dst):]
		if len(text) > limit && utf8.RuneCount(text) > limit {
			return dst, errTooLong
		}
		if padded { // Postgres puts the spaces back, and ignores them when it compares.
			text = bytes.TrimRight(text, " ")
		}
		return out[:len(dst)+len(text)], nil
	}
}

// jsonCodec serves json and jsonb, whose binary formats are a prefix and the text.
// Only jsonb resolves escapes, so json can hold that of NUL.
func jsonCodec(prefix string) codec {
	return codec{
		takesArrays: true,
		takesNull:   true,
		text:        func(dst, value []byte) []byte { return append(dst, value[len(prefix):]...) },
		encode: func(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
			out, err := e.reader.AppendJSON(append(dst, prefix...), v)
			if err == nil && prefix == jsonbVersion && hasEscapedNUL(out[len(dst):]) {
				return dst, errNUL
			}
			return out, err
		},
	}
}

// hasEscapedNUL reports whether valid JSON text holds the character U+0000.
func hasEscapedNUL(text []byte) bool {
	for {
		i := bytes.IndexByte(text, '\\')
		if i < 0 || i+1 == len(text) {
			return false
		}
		if bytes.HasPrefix(text[i+1:], []byte("u0000")) {
			return true
		}
		text = text[i+2:]
	}
}

func encodeBool(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	var truth, ok bool
	switch v.Kind {
	case decode.Bool:
		truth, ok = v.Bool(), true
	case decode.String:
		truth, ok = parseBool(v.Data())
	default:
		if d, err := e.decimalOf(v, ""); err == nil && d.fits(0) {
			n, err := d.whole()
			truth, ok = n == 1, err == nil && (n == 0 || n == 1)
		}
	}
	switch {
	case !ok:
		return dst, errNotBool
	case truth:
		return append(dst, 1), nil
	}
	return append(dst, 0), nil
}

// parseBool takes what Postgres takes: any start of a word that leaves no doubt.
func parseBool(text []byte) (truth, ok bool) {
	switch text = trimSpace(text); {
	case len(text) == 0:
		return false, false
	case string(text) == "1", abbreviates(text, "true"), abbreviates(text, "yes"), isWord(text, "on"):
		return true, true
	}
	return false, string(text) == "0" || abbreviates(text, "false") || abbreviates(text, "no") ||
		len(text) > 1 && abbreviates(text, "off")
}

func boolText(dst, value []byte) []byte {
	if value[0] == 0 {
		return append(dst, "false"...)
	}
	return append(dst, "true"...)
}

func encodeUUID(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	switch {
	case v.Kind == decode.String, v.Kind == decode.UUID:
		return appendUUID(dst, v.Data())
	case v.Kind == decode.Bytes && len(v.Data()) == uuidBytes:
		return append(dst, v.Data()...), nil
	}
	if inner, ok := e.unwrapped(v); ok {
		return encodeUUID(e, dst, inner)
	}
	return dst, errNotUUID
}

// appendUUID reads Postgres's spellings, which allow braces and a hyphen after
// any four digits, and the urn:uuid: form.
func appendUUID(dst, text []byte) ([]byte, error) {
	const urn = "urn:uuid:"
	switch text = trimSpace(text); {
	case len(text) > 2 && text[0] == '{' && text[len(text)-1] == '}':
		text = text[1 : len(text)-1]
	case len(text) > len(urn) && text[3] == ':' && bytes.EqualFold(text[:len(urn)], []byte(urn)):
		text = text[len(urn):]
	}
	var digits [2 * uuidBytes]byte
	for i := 0; i < len(digits); i += 4 {
		if i > 0 && len(text) > 0 && text[0] == '-' {
			text = text[1:]
		}
		if len(text) < 4 {
			return dst, errNotUUID
		}
		*(*[4]byte)(digits[i:]), text = [4]byte(text), text[4:]
	}
	out, err := hex.AppendDecode(dst, digits[:])
	if err != nil || len(text) > 0 {
		return dst, errNotUUID
	}
	return out, nil
}

func uuidText(dst, value []byte) []byte {
	for _, size := range [...]int{4, 2, 2, 2} {
		dst, value = append(hex.AppendEncode(dst, value[:size]), '-'), value[size:]
	}
	return hex.AppendEncode(dst, value)
}

func (b *codecBuilder) bytea() codec {
	parse, errParse := appendByteaInput, errNotBytea
	switch b.Encoding {
	case config.EncodingBase64:
		parse = appendBase64
	case config.EncodingHex:
		parse = appendHex
	}
	if b.Encoding != "" {
		errParse = fmt.Errorf("the text is not %s, as the column's encoding setting says it is", b.Encoding)
	}
	return codec{
		guarded: b.Encoding != "",
		text:    func(dst, value []byte) []byte { return hex.AppendEncode(append(dst, `\x`...), value) },
		encode: func(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
			if v.Kind == decode.Object {
				if inner, ok := e.unwrapped(v); ok {
					v = inner
				} else if e.holdsWKB(v) {
					return e.appendEWKB(dst, v)
				}
			}
			switch v.Kind {
			case decode.Bytes:
				return append(dst, v.Data()...), nil
			case decode.UUID:
				return appendUUID(dst, v.Data())
			case decode.String:
				if b.Encoding == "" && e.change.Op != decode.OpNone && mayBeEncoded(dst, v.Data()) {
					return dst, errEncodedBytes
				}
				if out, ok := parse(dst, v.Data()); ok {
					return out, nil
				}
				return dst, errParse
			default:
				return dst, errKind(v, "bytea")
			}
		},
	}
}

// mayBeEncoded reports whether text could be bytes in one of Debezium's binary.handling.modes. It uses the room after dst.
func mayBeEncoded(dst, text []byte) bool {
	_, isBase64 := appendBase64(dst, text)
	_, isHex := appendHexPairs(dst, text)
	return len(text) > 0 && (isBase64 && len(text)%4 == 0 || isHex)
}

// appendBase64 takes the standard and the URL alphabet, padded or not.
func appendBase64(dst, text []byte) ([]byte, bool) {
	alphabet := base64.RawStdEncoding
	if bytes.ContainsAny(text, "-_") {
		alphabet = base64.RawURLEncoding
	}
	out, err := alphabet.AppendDecode(dst, bytes.TrimRight(trimSpace(text), "="))
	return out, err == nil
}

// appendHex takes pairs of digits, with white space between pairs, after an optional \x or 0x.
func appendHex(dst, text []byte) ([]byte, bool) {
	if len(text) >= 2 && (text[0] == '\\' || text[0] == '0') && text[1] == 'x' {
		text = text[2:]
	}
	return appendHexPairs(dst, text)
}

func appendHexPairs(dst, text []byte) ([]byte, bool) {
	for run := range bytes.FieldsSeq(text) {
		var err error
		if dst, err = hex.AppendDecode(dst, run); err != nil {
			return dst, false
		}
	}
	return dst, true
}

// appendByteaInput reads bytea's own text input: hexadecimal after \x, and
// otherwise the text's bytes, with \\ and \ooo as escapes.
func appendByteaInput(dst, text []byte) ([]byte, bool) {
	if pairs, ok := bytes.CutPrefix(text, []byte(`\x`)); ok {
		return appendHexPairs(dst, pairs)
	}
	for {
		plain, rest, escaped := bytes.Cut(text, []byte(`\`))
		switch dst = append(dst, plain...); {
		case !escaped:
			return dst, true
		case len(rest) > 0 && rest[0] == '\\':
			dst, text = append(dst, '\\'), rest[1:]
		case len(rest) >= 3 && rest[0]-'0' < 4 && rest[1]-'0' < 8 && rest[2]-'0' < 8:
			dst, text = append(dst, (rest[0]-'0')<<6|(rest[1]-'0')<<3|(rest[2]-'0')), rest[3:]
		default:
			return dst, false
		}
	}
}
