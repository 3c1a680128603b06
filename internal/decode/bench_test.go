package decode

import (
	"context"
	"math/big"
	"testing"
	"time"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"oncesink/config"
)

// One record of seven fields, in each format.
const (
	eventID    = "6f9619ff8b86d011b42d00c04fc964ff"
	eventNote  = "the quick brown fox jumps over the lazy dog and away over the hill"
	jsonRecord = `{"id":"` + eventID + `","user_id":123456789,"kind":"purchase","amount":1234.56,"ok":true,` +
		`"created_at":"2026-03-01T05:30:00.123456Z","note":"` + eventNote + `"}`
	connectRecord = `{"schema":{"type":"struct","fields":[{"type":"string","optional":false,"field":"id"},{"type":"int64","optional":false,"field":"user_id"},` +
		`{"type":"string","optional":false,"field":"kind"},{"type":"bytes","optional":false,"name":"org.apache.kafka.connect.data.Decimal","version":1,"parameters":{"scale":"2"},"field":"amount"},` +
		`{"type":"boolean","optional":false,"field":"ok"},{"type":"int64","optional":false,"name":"org.apache.kafka.connect.data.Timestamp","version":1,"field":"created_at"},` +
		`{"type":"string","optional":true,"field":"note"}],"optional":false},"payload":{"id":"` + eventID +
		`","user_id":123456789,"kind":"purchase","amount":"AeJA","ok":true,"created_at":1772343000123,"note":"` + eventNote + `"}}`
	avroSchema = `{"type":"record","name":"E","fields":[{"name":"id","type":"string"},{"name":"user_id","type":"long"},{"name":"kind","type":"string"},
		{"name":"amount","type":{"type":"bytes","logicalType":"decimal","precision":12,"scale":2}},{"name":"ok","type":"boolean"},
		{"name":"created_at","type":{"type":"long","logicalType":"timestamp-micros"}},{"name":"note","type":["null","string"]}]}`
	protoSchema = `syntax = "proto3"; import "google/protobuf/timestamp.proto"; message E { string id = 1; int64 user_id = 2;
		string kind = 3; double amount = 4; bool ok = 5; google.protobuf.Timestamp created_at = 6; string note = 7; }`
)

// eachFormat calls run with a function that decodes the record once.
func eachFormat(t testing.TB, run func(name string, decode func())) {
	fake, registry := fakeRegistry(t)
	seed(fake, "a", 1, sr.TypeAvro, avroSchema)
	seed(fake, "p", 2, sr.TypeProtobuf, protoSchema)
	avroBytes := must(avro.MustParse(avroSchema).Encode(map[string]any{
		"id": eventID, "user_id": 123456789, "kind": "purchase", "amount": big.NewRat(123456, 100),
		"ok": true, "created_at": time.UnixMicro(1772343000123456), "note": eventNote,
	}))
	message := dynamicpb.NewMessage(must(loadProtoSource(writeFile(t, "e.proto", protoSchema)))[0].Messages().Get(0))
	if err := protojson.Unmarshal([]byte(jsonRecord), message); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		name  string
		route config.Route
		value string
	}{
		{"json", config.Route{}, jsonRecord},
		{"connect", config.Route{Envelope: config.EnvelopeConnect}, connectRecord},
		{"debezium", config.Route{Envelope: config.EnvelopeDebezium}, `{"before":null,"after":` + jsonRecord + `,"op":"c"}`},
		{"avro", avroRoute, frame(1, string(avroBytes))},
		{"protobuf", config.Route{Format: config.FormatProtobuf}, frame(2, "\x00"+string(must(proto.Marshal(message))))},
	} {
		r, record := newReader(t, c.route, registry), &kgo.Record{Value: []byte(c.value)}
		decode := func() {
			r.Reset(record)
			if len(must(r.Members(must(r.Value(context.Background()))))) != 7 {
				panic("wrong count of fields")
			}
		}
		decode()
		run(c.name, decode)
	}
}

func TestDecodingAllocatesNothing(t *testing.T) {
	eachFormat(t, func(name string, decode func()) {
		if n := testing.AllocsPerRun(1000, decode); n != 0 {
			t.Errorf("%s: %v allocations a record", name, n)
		}
	})
}

func BenchmarkDecode(b *testing.B) {
	eachFormat(b, func(name string, decode func()) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				decode()
			}
		})
	})
}
