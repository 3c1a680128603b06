package infer

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
)

const fallback = "kafka.topic_id kafka.partition kafka.offset"

// records makes count records from a value, then a key and headers as name=value. In each, # is the record's number.
func records(count int, value string, extras ...string) []*kgo.Record {
	var made []*kgo.Record
	for i := range count {
		fill := strings.NewReplacer("#", fmt.Sprint(i+1)).Replace
		record := &kgo.Record{Value: []byte(fill(value))}
		for _, extra := range extras {
			if name, text, _ := strings.Cut(fill(extra), "="); name == "key" {
				record.Key = []byte(text)
			} else {
				record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(text)})
			}
		}
		made = append(made, record)
	}
	return made
}

func withRetry(sample []*kgo.Record) []*kgo.Record { return append(sample, sample[0]) }

// again makes twenty records, and then the first two in another form.
func again(first, second string) []*kgo.Record {
	return slices.Concat(records(20, first), records(2, second))
}

// captured reads what Debezium 3.7's Postgres connector wrote.
func captured(t *testing.T, name string) []*kgo.Record {
	file, err := os.Open("testdata/" + name + ".jsonl.gz")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	text, err := gzip.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	var sample []*kgo.Record
	for lines := json.NewDecoder(text); lines.More(); {
		var line struct {
			Key, Value *string
			Headers    [][2]string
		}
		if err := lines.Decode(&line); err != nil {
			t.Fatal(err)
		}
		record := &kgo.Record{}
		if line.Key != nil {
			record.Key = []byte(*line.Key)
		}
		if line.Value != nil {
			record.Value = []byte(*line.Value)
		}
		for _, header := range line.Headers {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: header[0], Value: []byte(header[1])})
		}
		sample = append(sample, record)
	}
	return sample
}

// route takes further settings as name=value.
func route(t *testing.T, topic string, settings ...string) config.Route {
	t.Helper()
	sources := config.Sources{Optional: []string{"kafka.brokers", "kafka.group", "postgres.url", "routes.keep"}}
	for _, setting := range append(settings, "topic="+topic, "table=t") {
		name, value, _ := strings.Cut(setting, "=")
		sources.Overrides = append(sources.Overrides, config.Override{Setting: "routes." + name, Value: value})
	}
	cfg, err := config.Read(sources)
	if err != nil {
		t.Fatal(err)
	}
	return cfg.Routes[0]
}

func propose(t *testing.T, topic string, sample []*kgo.Record, settings ...string) *Proposal {
	t.Helper()
	proposal, err := Propose(t.Context(), Input{Route: route(t, topic, settings...), Limits: config.Default().Limits, Records: sample})
	if err != nil {
		t.Fatal(err)
	}
	return proposal
}

func keySources(p *Proposal) string {
	var sources []string
	for _, name := range p.Key.Columns {
		sources = append(sources, p.Columns[slices.IndexFunc(p.Columns, func(c Column) bool { return c.Name == name })].Source)
	}
	return strings.Join(sources, " ")
}

func TestTheKeyIsDeclaredOrSupportedOrElseTheRecordsPlace(t *testing.T) {
	const order, webhook = `{"order_id":#,"n":#}`, `{"action":"opened","sender":{"id":#}}`
	binary := []string{"ce_specversion=1.0", "ce_source=/shop", "ce_id=e#", "ce_type=placed"}
	for name, c := range map[string]struct {
		sample []*kgo.Record
		want   string
	}{
		"binary CloudEvents":     {records(50, order, binary...), "header.ce_source header.ce_id"},
		"one CloudEvent":         {records(1, order, binary...), "header.ce_source header.ce_id"},
		"CloudEvents from HTTP":  {records(1, order, "Ce-Source=/shop", "Ce-Id=#"), "header.Ce-Source header.Ce-Id"},
		"structured CloudEvents": {records(50, `{"specversion":"1.0","id":"#","source":"/shop","data":`+order+`}`), "value.source value.id"},
		"some CloudEvents":       {slices.Concat(records(50, order, binary...), records(1, `{"order_id":99}`)), fallback},
		"a reused ce_id":         {records(50, order, "ce_source=/shop", "ce_id=1"), fallback},
		"an empty id":            {records(1, order, "webhook-id="), fallback},
		"GitHub":                 {records(1, webhook, "X-GitHub-Hook-ID=7", "X-GitHub-Delivery=d#"), "header.X-GitHub-Delivery"},
		"Standard Webhooks":      {records(1, webhook, "webhook-id=msg_#"), "header.webhook-id"},
		"an idempotency key":     {records(1, webhook, "message-id=#", "Idempotency-Key=k#"), "header.Idempotency-Key"},
		"an outbox's id":         {records(20, `{"id":#}`, "id=e#"), "header.id"},
		"a trace":                {withRetry(records(200, `{"n":#}`, "trace-id=#", "correlation_id=#", "parent_event_id=#")), fallback},
		"one webhook":            {records(1, webhook), fallback},
		"many senders":           {withRetry(records(200, webhook)), fallback},

		"Debezium":              {captured(t, "bare_customers"), "value.id"},
		"Debezium with schemas": {captured(t, "sch_customers"), "value.id"},
		"flattened Debezium":    {captured(t, "flat_customers"), "value.id"},
		"__op in a header":      {records(2, `{"code":#}`, `key={"code":#}`, "__op=c"), "value.code"},
		"a composite key":       {captured(t, "bare_order_items"), "value.order_id value.line_no"},
		"no primary key":        {records(50, `{"op":"c","source":{},"after":{"id":#}}`), fallback},
		"a captured log":        {captured(t, "bare_audit_nopk"), fallback},
		"a key outside the row": {records(2, `{"op":"c","source":{},"after":{"id":0}}`, `key={"id":"k#"}`), "key.id"},
		"a key of one field":    {records(2, `{"op":"c","source":{},"after":{"code":#}}`, `key=#`), "key"},

		"an event's id":            {records(10, `{"id":#,"eventId":"e#"}`), "value.eventId"},
		"too few ids":              {records(9, `{"id":#}`), fallback},
		"the topic's subject":      {records(10, order), "value.order_id"},
		"the topic's qualifier":    {records(50, `{"shop_id":#}`), fallback},
		"versions":                 {again(`{"id":#,"version":1}`, `{"id":#,"version":2}`), "value.id value.version"},
		"readings at other times":  {again(`{"id":#,"ts":1772323200}`, `{"id":#,"ts":1772323260}`), fallback},
		"retries at other times":   {again(`{"event_id":#,"ts":1772323200}`, `{"event_id":#,"ts":1772323260}`), "value.event_id"},
		"another id":               {records(200, `{"payment_id":#}`), fallback},
		"another id, with retries": {withRetry(records(200, `{"payment_id":#}`)), "value.payment_id"},
		"a Kafka key of fields":    {records(100, `{"a":#,"b":1}`, `key={"a":#,"b":1}`), "value.a value.b"},
		"a partitioning key":       {records(100, `{"user_id":#}`, `key={"user_id":#}`), fallback},
		"a Kafka key with retries": {withRetry(records(100, `{"n":1}`, `key=k#`)), "key"},
	} {
		t.Run(name, func(t *testing.T) {
			if p := propose(t, "shop-orders.v1", c.sample); keySources(p) != c.want {
				t.Errorf("the key is %s, want %s: %q", keySources(p), c.want, p.Key.Reasons)
			}
		})
	}
}

func TestTheFallbackNamesTheLikeliestKeyWhichMayThenBeGiven(t *testing.T) {
	for want, sample := range map[string][]*kgo.Record{
		"sender_id": records(1, `{"sender":{"id":#}}`),
		"kafka_key": records(1, `{"n":#}`, "key=k#"),
		"id":        records(1, `{"n":#}`, "id=#"),
	} {
		if reasons := strings.Join(propose(t, "hooks", sample).Key.Reasons, " "); !strings.Contains(reasons, "--key "+want) {
			t.Errorf("no advice to give %s: %s", want, reasons)
		}
		if p := propose(t, "hooks", sample, "key="+want); !strings.Contains(p.SQL, "PRIMARY KEY ("+want+")") || p.Rejected > 0 {
			t.Errorf("%d dead letters with %s", p.Rejected, p.SQL)
		}
	}
}

func TestUnderKeepFirstChangesAreNeitherSkippedNorTakenForRetries(t *testing.T) {
	for _, name := range []string{"bare_customers", "flat_customers"} {
		p := propose(t, "customers", captured(t, name), "keep=first")
		if len(p.Route.Skip) > 0 || p.Rejected == 0 || !strings.Contains(strings.Join(p.Notes, " "), "skip: [update, delete]") {
			t.Errorf("%s: skip %v, notes %q\n%s", name, p.Route.Skip, p.Notes, p.SQL)
		}
	}
}

func TestALogOfChangesIsNotKeyedByItsRows(t *testing.T) {
	sample := records(20, `{"op":"c","source":{},"after":{"id":#}}`, `key={"id":#}`)
	if p := propose(t, "customers", sample, "columns={op: change.op}"); keySources(p) != fallback {
		t.Errorf("the key is %s", keySources(p))
	}
}

func TestDebeziumWithoutASchemaIsPointedOut(t *testing.T) {
	for name, want := range map[string]bool{"bare_customers": true, "sch_customers": false} {
		if notes := propose(t, "t", captured(t, name)).Notes; strings.Contains(strings.Join(notes, " "), "base64") != want {
			t.Errorf("%s: %q", name, notes)
		}
	}
}

func TestColumnsFollowTheValues(t *testing.T) {
	for value, want := range map[string]string{
		`{"orderID":#}`:                      "order_id bigint",
		`{"price":#}`:                        "price numeric",
		`{"zip":"0123#"}`:                    "zip text",
		`{"createdAt":177232320#000}`:        "created_at timestamptz",
		`{"due":"25/03/202#"}`:               "due date",
		`{"due":"03/01/202#"}`:               "due text",
		`{"tags":["a#"]}`:                    "tags text[]",
		`{"to":{"address":{"city":"Oslo"}}}`: "to_address_city text",
		`{"by":{"#":1}}`:                     "by jsonb",
		`{"none":null}`:                      "none jsonb",
	} {
		if c := propose(t, "t", records(3, value)).Columns[0]; c.Name+" "+c.Type != want {
			t.Errorf("%s gives %s %s, want %s", value, c.Name, c.Type, want)
		}
	}
	p := propose(t, "t", records(1, `{"n":1}`, "ce_source=/shop", "ce_id=1", "ce_type=placed", "ce_time=2026-03-01T00:00:00Z"))
	if sql := strings.Join(strings.Fields(p.SQL), " "); !strings.Contains(sql, "ce_type text, ce_time timestamptz") {
		t.Errorf("a CloudEvent's attributes are not stored: %s", sql)
	}
}
