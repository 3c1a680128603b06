package decode

import (
	"context"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"oncesink/config"
)

var avroRoute = config.Route{Format: config.FormatAvro}

func reference(name string) sr.SchemaReference {
	return sr.SchemaReference{Name: name, Subject: name, Version: 1}
}

func countRequests(fake *srfake.Registry) *atomic.Int32 {
	var count atomic.Int32
	fake.Intercept(func(http.ResponseWriter, *http.Request) bool { count.Add(1); return false })
	return &count
}

func TestEachRecordIsReadByItsOwnSchemaWhichIsFetchedOnce(t *testing.T) {
	fake, registry := fakeRegistry(t)
	seed(fake, "t-value", 1, sr.TypeAvro, `{"type":"record","name":"R","fields":[{"name":"a","type":"int"}]}`)
	seed(fake, "u-value", 2, sr.TypeAvro, `{"type":"record","name":"R","fields":[{"name":"b","type":"string"},{"name":"a","type":"long"}]}`)
	requests := countRequests(fake)
	decoder := newReader(t, avroRoute, registry).decoder
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			r := decoder.NewReader()
			for range 3 {
				expect(t, decodeFrom(r, "t", frame(1, "\x02")), `{"a":1}`)
				expect(t, decodeFrom(r, "u", frame(2, "\x02x\x04")), `{"b":"x","a":2}`)
			}
		})
	}
	group.Wait()
	if requests.Load() != 2 {
		t.Errorf("%d requests for 2 schemas", requests.Load())
	}
}

func TestReferencesAreFollowed(t *testing.T) {
	fake, registry := fakeRegistry(t)
	seed(fake, "x.Day", 1, sr.TypeAvro, `{"type":"record","name":"x.Day","fields":[{"name":"d","type":{"type":"int","logicalType":"date"}}]}`)
	seed(fake, "x.Span", 2, sr.TypeAvro, `{"type":"record","name":"Span","namespace":"x","fields":[{"name":"from","type":"Day"}]}`, reference("x.Day"))
	seed(fake, "avro", 3, sr.TypeAvro, `{"type":"record","name":"R","fields":[{"name":"s","type":"x.Span"},{"name":"to","type":"x.Day"}]}`, reference("x.Span"), reference("x.Day"))
	seed(fake, "union", 4, sr.TypeAvro, `["x.Day","x.Span"]`, reference("x.Day"), reference("x.Span"))
	r := newReader(t, avroRoute, registry)
	expect(t, decodeValue(r, frame(3, longs(0, 1))), `{"s":{"from":{"d":"1970-01-01"}},"to":{"d":"1970-01-02"}}`)
	expect(t, decodeValue(r, frame(4, longs(1, 0))), `{"from":{"d":"1970-01-01"}}`)

	seed(fake, "shop/order.proto", 5, sr.TypeProtobuf, testdata("order.proto"))
	seed(fake, "proto", 6, sr.TypeProtobuf, `syntax = "proto3"; import "shop/order.proto"; message M { shop.Order.Part p = 1; }`, reference("shop/order.proto"))
	r = newReader(t, config.Route{Format: config.FormatProtobuf}, registry)
	expect(t, decodeValue(r, frame(6, "\x00\x0a\x04"+fixture("protobuf part"))), `{"p":{"sku":"s1"}}`)
}

func TestMessageIndexesCountTheMessagesInTheSchemasText(t *testing.T) {
	fake, registry := fakeRegistry(t)
	seed(fake, "short", 1, sr.TypeProtobuf, `syntax = "proto3"; package p; message A { int32 a = 1; }
		message B { map<string, int32> labels = 1; message C { int32 c = 1; } }`)
	seed(fake, "spelled", 2, sr.TypeProtobuf, `syntax = "proto3"; package p; message B {
		repeated .p.B.LabelsEntry labels = 1;
		message LabelsEntry { option map_entry = true; string key = 1; int32 value = 2; }
		message C { int32 c = 1; } }`)
	r := newReader(t, config.Route{Format: config.FormatProtobuf}, registry)
	const labels = "\x0a\x03\x0a\x01k"
	for _, c := range [][2]string{
		{frame(1, longs(0)), `{"a":0}`},
		{frame(1, longs(1, 1)+labels), `{"labels":{"k":0}}`},
		{frame(1, longs(2, 1, 0)), `{"c":0}`},
		{frame(2, longs(0)+labels), `{"labels":{"k":0}}`},
		{frame(2, longs(2, 0, 1)), `{"c":0}`},
		{frame(1, ""), "rejected: message index"},
		{frame(1, longs(1, 2)), "rejected: message index"},
		{frame(1, longs(-1)), "rejected: message index"},
		{frame(1, longs(1<<60, 0)), "rejected: message index"},
	} {
		expect(t, decodeValue(r, c[0]), c[1])
	}
}

func TestSchemaIDsMayComeInHeaders(t *testing.T) {
	fake, registry := fakeRegistry(t)
	seed(fake, "s", 1, sr.TypeProtobuf, testdata("order.proto"))
	guid := must(registry.client.SchemaByVersion(t.Context(), "s", 1)).GUID
	r := newReader(t, config.Route{Format: config.FormatProtobuf}, registry)
	for _, id := range []string{frame(1, ""), guidHeader(guid)} {
		header := kgo.RecordHeader{Key: "__value_schema_id", Value: []byte(id + longs(2, 0, 0))}
		expect(t, decodeRecord(r, &kgo.Record{Value: []byte(fixture("protobuf part")), Headers: []kgo.RecordHeader{header}}), `{"sku":"s1"}`)
	}
}

func TestARecordInAnotherFormatNamesTheSetting(t *testing.T) {
	fake, registry := fakeRegistry(t)
	seed(fake, "a", 1, sr.TypeAvro, `"int"`)
	seed(fake, "j", 2, sr.TypeJSON, `{"type":"object"}`)
	json, avro := newReader(t, config.Route{}, registry), newReader(t, avroRoute, registry)
	expect(t, decodeValue(json, frame(2, `{"a":1}`)), `{"a":1}`)
	expect(t, decodeValue(json, `{"a":1}`), `{"a":1}`)
	expect(t, decodeValue(json, frame(1, "\x02")), "rejected: set format: avro")
	expect(t, decodeValue(avro, frame(2, `{}`)), "rejected: set format: json")
	expect(t, decodeValue(avro, `{"a":1}`), "rejected: set format: json")
	expect(t, decodeValue(avro, "\x02"), "rejected: set schema.file")
	expect(t, decodeValue(avro, frame(1<<31, "\x02")), "rejected: not in the Confluent wire format")
	expect(t, decodeValue(avro, frame(1, "")), "rejected: did not follow the schema")
}

func TestOnlyNoSuchSchemaRejectsARecord(t *testing.T) {
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{404, `{"error_code":40403}`, "rejected: has no schema 1"},
		{404, `<html>not found</html>`, "held: HTTP 404"},
		{404, `{"error_code":40401}`, "held: 40401"},
		{401, ``, "held: schema_registry.password"},
		{403, `{"error_code":40403}`, "held: schema_registry.password"},
		{429, ``, "held: HTTP 429"},
		{500, `{"error_code":50001}`, "held: 50001"},
		{200, `<html>sign in</html>`, "held: unreadable answer"},
		{200, `{}`, "held: holds no schema"},
		{200, `{"schema":"\"nothing\""}`, "held: not a valid Avro schema"},
		{200, `{"schema":"message {","schemaType":"PROTOBUF"}`, "held: not a valid Protobuf schema"},
		{200, `{"schema":"\"x\"","references":[{"name":"x","subject":"gone","version":1}]}`, `held: reference to "gone"`},
	} {
		fake, registry := fakeRegistry(t)
		fake.Intercept(func(w http.ResponseWriter, request *http.Request) bool {
			if request.URL.Path != "/schemas/ids/1" {
				return false
			}
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, c.body)
			return true
		})
		expect(t, decodeValue(newReader(t, avroRoute, registry), frame(1, "\x02")), c.want)
	}
	fake, registry := fakeRegistry(t)
	fake.Close()
	expect(t, decodeValue(newReader(t, avroRoute, registry), frame(1, "\x02")), "held: connection refused")
}

func TestAFailureIsRememberedOnlyBriefly(t *testing.T) {
	fake, registry := fakeRegistry(t)
	requests := countRequests(fake)
	r := newReader(t, avroRoute, registry)
	began := time.Now()
	for range 100 {
		expect(t, decodeValue(r, frame(1, "\x02")), "rejected: has no schema 1")
	}
	const requestsPerFetch = 3 // by subject, by id alone, and for the contexts
	if most := requestsPerFetch * (1 + int32(time.Since(began)/failureLife)); requests.Load() > most {
		t.Errorf("%d requests, want at most %d", requests.Load(), most)
	}
	seed(fake, "late", 1, sr.TypeAvro, `"int"`)
	for tick := time.Tick(20 * time.Millisecond); decodeValue(r, frame(1, "\x02")) != "1"; <-tick {
		if time.Since(began) > 30*time.Second {
			t.Fatal("the schema is still taken for missing")
		}
	}
}

func TestAFrozenRegistryHoldsNoCallerForEver(t *testing.T) {
	fake, registry := fakeRegistry(t)
	seed(fake, "s", 1, sr.TypeAvro, `"int"`)
	ctx, cancel := context.WithCancel(t.Context())
	thaw := make(chan struct{})
	fake.Intercept(func(_ http.ResponseWriter, request *http.Request) bool {
		cancel()
		if request.URL.Path == "/schemas/ids/2" {
			<-request.Context().Done()
			return true
		}
		<-thaw
		return false
	})
	r := newReader(t, avroRoute, registry)
	r.Reset(&kgo.Record{Value: []byte(frame(1, "\x02"))})
	if _, err := r.Value(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled caller got %v", err)
	}
	close(thaw)
	expect(t, decodeValue(r, frame(1, "\x02")), "1")

	registry.timeout = 50 * time.Millisecond
	expect(t, decodeValue(r, frame(2, "\x02")), "held: deadline exceeded")
}

func TestTheSchemaCacheIsBounded(t *testing.T) {
	fake, registry := fakeRegistry(t)
	registry.schemas.Resize(2)
	r := newReader(t, avroRoute, registry)
	for id := 1; id <= 5; id++ {
		seed(fake, fmt.Sprint("s", id), id, sr.TypeAvro, fmt.Sprintf(`{"type":"enum","name":"E","symbols":["S%d"]}`, id))
	}
	for _, id := range []uint32{1, 2, 3, 4, 5, 1} {
		expect(t, decodeValue(r, frame(id, "\x00")), fmt.Sprintf(`"S%d"`, id))
	}
	if registry.schemas.Len() != 2 {
		t.Errorf("%d schemas are cached", registry.schemas.Len())
	}
}

func TestRegistryWithTLSAndBasicAuth(t *testing.T) {
	fake := srfake.NewRegistry(srfake.WithAuth("Basic " + base64.StdEncoding.EncodeToString([]byte("user:hunter2"))))
	seed(fake, "s", 1, sr.TypeAvro, `"int"`)
	server := httptest.NewUnstartedServer(fake.Handler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	address := config.Secret(server.URL)
	withUser := func(user string) config.Secret {
		return config.Secret(strings.Replace(server.URL, "//", "//"+user+"@", 1))
	}
	trust := &config.TLS{CAFile: writeFile(t, "ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))}
	for _, c := range []struct {
		cfg  config.Registry
		want string
	}{
		{config.Registry{URL: address, Username: "user", Password: "hunter2", TLS: trust}, "1"},
		{config.Registry{URL: withUser("user:hunter2"), TLS: trust}, "1"},
		{config.Registry{URL: address, Username: "user", Password: "hunter3", TLS: trust}, "held: schema_registry.password"},
		{config.Registry{URL: withUser("hunter2:hunter2") + "?token=hunter2"}, "held: certificate"},
	} {
		registry := must(NewRegistry(c.cfg))
		got, ping := decodeValue(newReader(t, avroRoute, registry), frame(1, "\x02")), registry.Ping(t.Context())
		expect(t, got, c.want)
		if (ping == nil) != (c.want == "1") || strings.Contains(fmt.Sprint(got, ping), "hunter") {
			t.Errorf("decoding gave %s, and Ping %v", got, ping)
		}
	}
	if _, err := NewRegistry(config.Registry{URL: "http://user:hunter2%zz@127.0.0.1"}); err == nil || strings.Contains(err.Error(), "hunter") {
		t.Errorf("a bad URL gave %v", err)
	}
}

func guidHeader(guid string) string {
	return "\x01" + string(must(hex.DecodeString(strings.ReplaceAll(guid, "-", ""))))
}

func TestTopLevelBytesHaveNoLengthAfterAFrame(t *testing.T) {
	fake, registry := fakeRegistry(t)
	seed(fake, "plain", 1, sr.TypeAvro, `"bytes"`)
	seed(fake, "decimal", 2, sr.TypeAvro, `{"type":"bytes","logicalType":"decimal","precision":5,"scale":2}`)
	seed(fake, "union", 3, sr.TypeAvro, `["null","bytes"]`)
	r := newReader(t, avroRoute, registry)
	expect(t, decodeValue(r, frame(1, "\x04ab")), `"BGFi"`)
	expect(t, decodeValue(r, frame(1, "")), `""`)
	expect(t, decodeValue(r, frame(2, "\x02\x01")), `5.13`)
	expect(t, decodeValue(r, frame(3, "\x02\x04ab")), `"YWI="`)
	expect(t, decodeValue(avroReader(t, `"bytes"`), "\x04ab"), `"YWI="`)
	r.Reset(&kgo.Record{Key: []byte(frame(1, "\x04ab"))})
	key, err := r.Key(t.Context())
	expect(t, outcome(r, key, err), `"BGFi"`)
}

func TestCiphertextIsStoredOnlyWhereItsRuleAllows(t *testing.T) {
	for rules, want := range map[string]string{
		`"domainRules":[{"name":"pii","kind":"TRANSFORM","mode":"WRITEREAD","type":"ENCRYPT"}]`:                          `rejected: rule "pii"`,
		`"encodingRules":[{"name":"all","kind":"TRANSFORM","mode":"WRITEREAD","type":"ENCRYPT_PAYLOAD"}]`:                `rejected: rule "all"`,
		`"domainRules":[{"name":"pii","kind":"TRANSFORM","mode":"WRITEREAD","type":"ENCRYPT","onFailure":"ERROR,NONE"}]`: `"x"`,
		`"domainRules":[{"name":"pii","kind":"TRANSFORM","mode":"WRITEREAD","type":"ENCRYPT","disabled":true}]`:          `"x"`,
		`"domainRules":[{"name":"valid","kind":"CONDITION","mode":"WRITE","type":"CEL"}]`:                                `"x"`,
	} {
		fake, registry := fakeRegistry(t)
		fake.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
			_, _ = io.WriteString(w, `{"subject":"t-value","schema":"\"string\"","ruleSet":{`+rules+`}}`)
			return true
		})
		expect(t, decodeFrom(newReader(t, avroRoute, registry), "t", frame(1, "\x02x")), want)
	}
}
