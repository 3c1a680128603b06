package decode

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"oncesink/config"
)

// side names a record's value or key, and the settings that govern it.
type side struct {
	name, formatSetting, schemaSetting string
	// idHeader carries the schema's id where the producer keeps it out of the bytes.
	idHeader string
}

var (
	valueSide = &side{"value", "format", "schema", "__value_schema_id"}
	keySide   = &side{"key", "key_format", "key_schema", "__key_schema_id"}
)

// part says how a route's values, or its keys, are encoded.
type part struct {
	*side
	format config.Format
	local  *schema
	// anyRegistered lets a registered schema of any format override format.
	anyRegistered bool
}

func (p *part) needsSchema() bool {
	return p.format == config.FormatAvro || p.format == config.FormatProtobuf
}

// schema is a compiled schema. One for JSON holds only Connect's types: records are not validated against it.
type schema struct {
	format config.Format
	// topic is the one for which a registered schema was fetched. On another, its id may mean something else.
	topic   string
	connect *connectType
	avro    *avroType
	// messages are a registered file's top-level messages, or the one chosen from a local file.
	messages []*protoMessage
}

// schemaID is the start of a Confluent frame: a 0 and a 4-byte id, or a 1 and a 16-byte GUID.
type schemaID [guidFrameSize]byte

const (
	idFrameSize   = 5
	guidFrameSize = 17
)

func (id schemaID) isGUID() bool { return id[0] == 1 }

func (id schemaID) number() int { return int(binary.BigEndian.Uint32(id[1:])) }

func (id schemaID) String() string {
	if id.isGUID() {
		return string(appendUUID(nil, id[1:]))
	}
	return fmt.Sprint(id.number())
}

// framed reports whether data starts with a schema id. Registries count in int32,
// and answer a larger id with an error that would hold the partition for ever.
func framed(data []byte) bool {
	return len(data) >= idFrameSize && data[0] == 0 && data[1] <= math.MaxInt8
}

// read decodes a record's value or key. Its rejections say which, and what to set.
func (r *Reader) read(ctx context.Context, p *part, data []byte, last *lastSchemas) (Value, error) {
	if limit := r.decoder.recordBytes; limit > 0 && r.size > limit {
		return Value{}, reject("the record has %d bytes, more than the %d of limits.record_bytes", r.size, limit)
	}
	v, err := r.readFormat(ctx, p, data, last)
	if err == nil {
		if p == &r.decoder.keyFields && r.decoder.envelope == config.EnvelopeDebezium {
			r.readDocumentID(&v)
		}
		return v, nil
	}
	rejection, ok := errors.AsType[*RejectError](err)
	switch {
	case !ok:
		return Value{}, err
	case rejection.malformed:
		return Value{}, reject("%s: %s; %s", p.name, rejection.Reason, r.advice(p, data))
	default:
		return Value{}, reject("%s: %s", p.name, rejection.Reason)
	}
}

func (r *Reader) readFormat(ctx context.Context, p *part, data []byte, last *lastSchemas) (Value, error) {
	if p.local != nil && p.format == config.FormatProtobuf {
		return r.readBareProtobuf(p.local.messages[0], data)
	}
	if p.local == nil && r.decoder.registry != nil && (p.format != config.FormatText || p.anyRegistered) {
		if frame, ok := r.headerFrame(p); ok {
			return r.readRegistered(ctx, p, frame, data, last)
		}
		if framed(data) {
			return r.readRegistered(ctx, p, data, nil, last)
		}
	}
	switch {
	case p.format == config.FormatText && p.side == keySide:
		return Text(data), nil
	case len(data) == 0:
		return Value{}, reject("empty, which is not the same as a tombstone")
	case p.local != nil:
		return r.readAvro(p.local.avro, data)
	case p.format == config.FormatJSON:
		return r.readJSON(data, last)
	case p.format != config.FormatText:
		return Value{}, malformed("not in the Confluent wire format")
	case framed(data):
		return invalid("not text; " + r.advice(p, data)), nil
	default:
		return Text(data), nil
	}
}

// headerFrame finds a frame among the record's headers. Plain JSON has no need of one.
func (r *Reader) headerFrame(p *part) ([]byte, bool) {
	if p.needsSchema() || p.anyRegistered {
		for i := len(r.record.Headers) - 1; i >= 0; i-- {
			if header := &r.record.Headers[i]; header.Key == p.idHeader {
				frame := header.Value
				return frame, framed(frame) || len(frame) >= guidFrameSize && frame[0] == 1
			}
		}
	}
	return nil, false
}

// readRegistered decodes by the schema that frame names. A nil body follows the frame.
func (r *Reader) readRegistered(ctx context.Context, p *part, frame, body []byte, last *lastSchemas) (Value, error) {
	var id schemaID
	size := idFrameSize
	if frame[0] == 1 {
		size = guidFrameSize
	}
	rest := frame[copy(id[:], frame[:size]):]
	if last.registered == nil || last.id != id || last.registered.topic != r.record.Topic {
		fetched, err := r.decoder.registry.schema(ctx, schemaKey{r.record.Topic, p.side, id})
		if err != nil {
			return Value{}, err
		}
		last.id, last.registered = id, fetched
	}
	s := last.registered
	if s.format != p.format && !p.anyRegistered {
		return Value{}, reject("schema %s is %s, not %s; set %s: %[2]s", id, s.format, p.format, p.formatSetting)
	}
	var message *protoMessage
	if s.format == config.FormatProtobuf {
		if message, rest = indexedMessage(s.messages, rest); message == nil {
			return Value{}, reject("its message index names no message of schema %s", id)
		}
	}
	if body == nil {
		body = rest
	}
	switch s.format {
	case config.FormatProtobuf:
		return r.readProtobuf(message, body)
	case config.FormatAvro:
		return r.readFramedAvro(s.avro, body)
	default:
		if s.connect == nil {
			return r.readJSON(body, last)
		}
		document, err := r.ParseJSON(body)
		if err != nil {
			return Value{}, err
		}
		return r.typed(s.connect, document)
	}
}

// advice names the setting that could explain bytes that did not decode.
func (r *Reader) advice(p *part, data []byte) string {
	switch {
	case framed(data) && p.local != nil:
		return fmt.Sprintf("it looks like the Confluent wire format: set schema_registry.url in place of %s.file", p.schemaSetting)
	case framed(data) && (r.decoder.registry == nil || p.format == config.FormatText && !p.anyRegistered):
		return fmt.Sprintf("it looks like the Confluent wire format: set schema_registry.url, and %s to avro, protobuf or json", p.formatSetting)
	case framed(data):
		return "its producer did not follow the schema that it names"
	case bytes.HasPrefix(data, []byte("\xff\xfe")), bytes.HasPrefix(data, []byte("\xfe\xff")):
		return "it looks like UTF-16, and must be sent as UTF-8"
	case bytes.HasPrefix(data, []byte("Obj\x01")):
		return "it looks like an Avro container file, whose rows must be sent one to a record"
	case p.needsSchema() && bytes.HasPrefix(data, []byte("{")):
		return fmt.Sprintf("it looks like JSON: set %s: json", p.formatSetting)
	case p.local != nil:
		return fmt.Sprintf("check that %s and %s are what the producer uses", p.formatSetting, p.schemaSetting)
	case p.needsSchema():
		return fmt.Sprintf("for bare %s set %s.file, and for another format set %s", p.format, p.schemaSetting, p.formatSetting)
	default:
		return fmt.Sprintf("if the topic holds another format, set %s", p.formatSetting)
	}
}
