package workload

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"google.golang.org/protobuf/encoding/protowire"
)

// Format is the way that a row becomes a record's value.
type Format int

// The formats. Those that need a registry use their own number as their schema's ID.
const (
	JSON Format = iota
	JSONSchema
	Avro
	Protobuf
	// Connect is Kafka Connect's JSON, with the schema in every record.
	Connect
	// ConnectPayload is Connect without the envelope: times are in milliseconds.
	ConnectPayload
	// Debezium is a change event with no schema.
	Debezium
	// Text is the first column alone.
	Text
)

// RouteSettings returns the settings that a route needs to read the format, as items of a YAML flow mapping.
func (f Format) RouteSettings() string {
	return [...]string{
		JSON:           "format: json",
		JSONSchema:     "format: json",
		Avro:           "format: avro",
		Protobuf:       "format: protobuf",
		Connect:        "envelope: connect",
		ConnectPayload: "columns: {created_at: {from: value.created_at, epoch: ms}}",
		Debezium:       "envelope: debezium",
		Text:           "format: text, columns: {line: value}",
	}[f]
}

// NewRegistry starts a schema registry that knows the shape in each format. The caller closes it.
func (s *Shape) NewRegistry() *srfake.Registry {
	avro := join(s.columns, ",", func(_ int, c column) string { return fmt.Sprintf(`{"name":%q,"type":%s}`, c.name, kinds[c.kind].avro) })
	protobuf := join(s.columns, " ", func(i int, c column) string { return fmt.Sprintf("%s %s = %d;", kinds[c.kind].protobuf, c.name, i+1) })
	registry := srfake.New()
	for format, schema := range map[Format]sr.Schema{
		JSONSchema: {Type: sr.TypeJSON, Schema: `{"type":"object"}`},
		Avro:       {Type: sr.TypeAvro, Schema: `{"type":"record","name":"Row","fields":[` + avro + `]}`},
		Protobuf:   {Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; import "google/protobuf/timestamp.proto"; message Row { ` + protobuf + ` }`},
	} {
		registry.SeedSchema(schema.Type.String(), 1, int(format), schema)
	}
	return registry
}

// ConnectSchema returns the shape as a schema for Kafka Connect's JSON converter.
func (s *Shape) ConnectSchema() string {
	return `{"type":"struct","name":"Row","fields":[` + join(s.columns, ",", func(_ int, c column) string {
		return fmt.Sprintf(`{"field":%q,%s}`, c.name, kinds[c.kind].connect)
	}) + `]}`
}

// encoder returns a function that appends a row in the stream's format.
func (s Stream) encoder() func(dst []byte, row []cell, flaw Flaw) []byte {
	var before, after string
	switch s.Format {
	case JSONSchema, Avro, Protobuf:
		before = string(binary.BigEndian.AppendUint32([]byte{0}, uint32(s.Format)))
	case Connect:
		before, after = `{"schema":`+s.Shape.ConnectSchema()+`,"payload":`, "}"
	case Debezium:
		before, after = `{"before":null,"after":`, `,"source":{"connector":"postgresql","db":"shop","table":"orders"},"op":"c"}`
	}
	return func(dst []byte, row []cell, flaw Flaw) []byte {
		dst = append(dst, before...)
		switch s.Format {
		case Avro:
			dst = s.Shape.appendAvro(dst, row)
		case Protobuf:
			dst = s.Shape.appendProtobuf(append(dst, 0), row) // 0 stands for the schema's first message
		case Text:
			dst = append(dst, row[0].text...)
		default:
			dst = s.appendJSON(dst, row, flaw)
		}
		return append(dst, after...)
	}
}

// appendPlain appends a value as text, with no quotes.
func appendPlain(dst []byte, k kind, c cell) []byte {
	switch k {
	case kindUUID:
		return fmt.Appendf(dst, "%x-%x-%x-%x-%x", c.text[:4], c.text[4:6], c.text[6:8], c.text[8:10], c.text[10:])
	case kindInteger:
		return strconv.AppendInt(dst, c.number, 10)
	case kindMoney:
		return append(strconv.AppendInt(dst, c.number/100, 10), '.', byte('0'+c.number/10%10), byte('0'+c.number%10))
	case kindBool:
		return strconv.AppendBool(dst, c.number != 0)
	case kindTime:
		return time.UnixMilli(c.number).UTC().AppendFormat(dst, time.RFC3339Nano)
	default:
		return append(dst, c.text...)
	}
}

func (s Stream) appendJSON(dst []byte, row []cell, flaw Flaw) []byte {
	separator := byte('{')
	for i, c := range s.Shape.columns {
		if row[i].absent {
			continue
		}
		dst = append(append(append(dst, separator, '"'), c.name...), '"', ':')
		separator = ','
		switch {
		case c.kind == kindMoney && flaw == NotANumber:
			dst = append(dst, `"n/a"`...)
		case c.kind == kindMoney && flaw == Negative:
			dst = append(dst, "-1"...)
		case c.kind == kindTime && (s.Format == Connect || s.Format == ConnectPayload):
			dst = appendPlain(dst, kindInteger, row[i])
		case c.kind == kindText || c.kind == kindUUID || c.kind == kindTime:
			dst = append(appendPlain(append(dst, '"'), c.kind, row[i]), '"')
		default:
			dst = appendPlain(dst, c.kind, row[i])
		}
	}
	return append(dst, '}')
}

func (s *Shape) appendAvro(dst []byte, row []cell) []byte {
	var scratch [128]byte
	for i, c := range s.columns {
		var content []byte
		switch n := row[i].number; c.kind {
		case kindInteger, kindTime:
			dst = binary.AppendVarint(dst, n)
			continue
		case kindBool:
			dst = append(dst, byte(n))
			continue
		case kindMoney:
			content = binary.BigEndian.AppendUint64(scratch[:0], uint64(n))[7-bits.Len64(uint64(n))/8:]
		default:
			content = appendPlain(scratch[:0], c.kind, row[i])
		}
		dst = append(binary.AppendVarint(dst, int64(len(content))), content...)
	}
	return dst
}

func (s *Shape) appendProtobuf(dst []byte, row []cell) []byte {
	varint := func(dst []byte, field protowire.Number, n int64) []byte {
		if n == 0 {
			return dst
		}
		return protowire.AppendVarint(protowire.AppendTag(dst, field, protowire.VarintType), uint64(n))
	}
	var scratch [128]byte
	for i, c := range s.columns {
		field := protowire.Number(i + 1)
		var content []byte
		switch n := row[i].number; c.kind {
		case kindInteger, kindBool:
			dst = varint(dst, field, n)
			continue
		case kindTime:
			content = varint(varint(scratch[:0], 1, n/1000), 2, n%1000*1e6)
		default:
			content = appendPlain(scratch[:0], c.kind, row[i])
		}
		dst = protowire.AppendBytes(protowire.AppendTag(dst, field, protowire.BytesType), content)
	}
	return dst
}
