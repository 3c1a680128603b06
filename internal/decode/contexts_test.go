package decode

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"oncesink/config"
)

func intRecord(name, first, second string) string {
	return fmt.Sprintf(`{"type":"record","name":%q,"fields":[{"name":%q,"type":"int"},{"name":%q,"type":"int"}]}`, name, first, second)
}

func decodeFrom(r *Reader, topic, value string) string {
	return decodeRecord(r, &kgo.Record{Topic: topic, Value: []byte(value)})
}

func TestAnIDIsLookedUpInItsTopicsContext(t *testing.T) {
	fake, registry := fakeRegistry(t)
	seed(fake, "refunds-value", 1, sr.TypeAvro, intRecord("R", "fee", "amount"))
	seed(fake, ":.eu:payments-value", 1, sr.TypeAvro, intRecord("R", "amount", "fee"))
	seed(fake, ":.keys:payments-key", 1, sr.TypeAvro, intRecord("K", "shop", "id"))
	seed(fake, ":.us:visits-web.Visit", 1, sr.TypeAvro, intRecord("web.Visit", "page", "user"))
	seed(fake, ":.us:web.Click", 2, sr.TypeAvro, intRecord("web.Click", "x", "y"))
	r, record := newReader(t, avroRoute, registry), frame(1, longs(100, 3))
	for range 2 {
		expect(t, decodeFrom(r, "refunds", record), `{"fee":100,"amount":3}`)
		expect(t, decodeFrom(r, "payments", record), `{"amount":100,"fee":3}`)
		expect(t, decodeFrom(r, "visits", record), `{"page":100,"user":3}`)
		expect(t, decodeFrom(r, "clicks", frame(2, longs(1, 2))), `{"x":1,"y":2}`)
	}
	expect(t, decodeFrom(r, "payments", frame(3, "")), "rejected: has no schema 3")
	r.Reset(&kgo.Record{Topic: "payments", Key: []byte(record)})
	key, err := r.KeyFields(t.Context())
	expect(t, outcome(r, key, err), `{"shop":100,"id":3}`)

	example, _, err := r.Example(t.Context(), "payments")
	if example == nil {
		t.Fatalf("no example: %v", err)
	}
	expect(t, outcome(r, example, err), `{"amount":0,"fee":0}`)
}

func TestAnIDThatContextsDisagreeOnHoldsUntilTheURLNamesOne(t *testing.T) {
	fake, registry := fakeRegistry(t)
	seed(fake, "Refund", 1, sr.TypeAvro, intRecord("Refund", "fee", "amount"))
	seed(fake, ":.eu:Payment", 1, sr.TypeAvro, intRecord("Payment", "amount", "fee"))
	seed(fake, ":.eu:t-value", 2, sr.TypeAvro, intRecord("R", "a", "b"))
	seed(fake, ":.us:t-value", 2, sr.TypeAvro, intRecord("R", "b", "a"))
	seed(fake, "Copied", 3, sr.TypeAvro, intRecord("Copied", "a", "b"))
	seed(fake, ":.eu:Copied", 3, sr.TypeAvro, intRecord("Copied", "a", "b"))
	r := newReader(t, avroRoute, registry)
	expect(t, decodeFrom(r, "t", frame(1, longs(100, 3))), "held: /contexts/. or /contexts/.eu")
	expect(t, decodeFrom(r, "t", frame(2, longs(1, 2))), "held: /contexts/.eu or /contexts/.us")
	expect(t, decodeFrom(r, "t", frame(3, longs(1, 2))), `{"a":1,"b":2}`)
	for path, want := range map[string]string{"/contexts/.": `{"fee":100,"amount":3}`, "/contexts/.eu/": `{"amount":100,"fee":3}`} {
		pinned := must(NewRegistry(config.Registry{URL: config.Secret(fake.URL() + path)}))
		expect(t, decodeFrom(newReader(t, avroRoute, pinned), "t", frame(1, longs(100, 3))), want)
	}
}

func TestReferencesStayInTheirContext(t *testing.T) {
	fake, registry := fakeRegistry(t)
	seed(fake, "Money", 1, sr.TypeAvro, intRecord("Money", "fee", "amount"))
	seed(fake, ":.eu:Money", 1, sr.TypeAvro, intRecord("Money", "amount", "fee"))
	seed(fake, ":.lib:Money", 1, sr.TypeAvro, intRecord("Money", "net", "tax"))
	seed(fake, ":.lib:Box", 2, sr.TypeAvro, `{"type":"record","name":"Box","fields":[{"name":"m","type":"Money"}]}`, reference("Money"))
	seed(fake, ":.eu:t-value", 2, sr.TypeAvro, `["Money"]`, reference("Money"))
	seed(fake, ":.eu:u-value", 3, sr.TypeAvro, `["Box"]`, sr.SchemaReference{Name: "Box", Subject: ":.lib:Box", Version: 1})
	r, body := newReader(t, avroRoute, registry), longs(0, 100, 3)
	expect(t, decodeFrom(r, "t", frame(2, body)), `{"amount":100,"fee":3}`)
	expect(t, decodeFrom(r, "u", frame(3, body)), `{"m":{"net":100,"tax":3}}`)

	header := guidHeader(must(registry.client.SchemaByVersion(t.Context(), ":.eu:t-value", 1)).GUID)
	record := &kgo.Record{Topic: "t", Value: []byte(body), Headers: []kgo.RecordHeader{{Key: "__value_schema_id", Value: []byte(header)}}}
	expect(t, decodeRecord(r, record), `{"amount":100,"fee":3}`)
}

func TestARegistryWithoutContextsMayKnowAnIDOnlyByAnotherSubject(t *testing.T) {
	fake, registry := fakeRegistry(t)
	seed(fake, "Payment", 1, sr.TypeAvro, intRecord("Payment", "amount", "fee"))
	fake.Intercept(func(w http.ResponseWriter, request *http.Request) bool {
		if request.URL.Path != "/contexts" && !request.URL.Query().Has("subject") {
			return false
		}
		w.WriteHeader(http.StatusNotFound)
		_, _ = io.WriteString(w, `{"error_code":40403}`)
		return true
	})
	expect(t, decodeFrom(newReader(t, avroRoute, registry), "t", frame(1, longs(100, 3))), `{"amount":100,"fee":3}`)
}
