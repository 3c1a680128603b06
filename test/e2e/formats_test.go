package e2e

import (
	"encoding/binary"
	"encoding/json"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"oncesink/test/harness"
)

// schemaFixtures holds schemas, and records that Python's libraries wrote by them.
const schemaFixtures = "../../internal/decode/testdata/"

func foreignRecord(t *testing.T, name string) string {
	var records map[string][]byte
	mustPass(t, json.Unmarshal(fileBytes(t, schemaFixtures+"records.json"), &records))
	return string(records[name])
}

func confluentFrame(id uint32, body string) string {
	return string(binary.BigEndian.AppendUint32([]byte{0}, id)) + body
}

func startRegistry(t *testing.T, env *harness.Env) *srfake.Registry {
	registry := srfake.New()
	t.Cleanup(registry.Close)
	env.Set("schema_registry.url", registry.URL())
	return registry
}

func TestAvroLandsAsItsPostgresEquals(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{Route: []string{"format: avro"}, SQL: `create table t(id bigint primary key, note text default 'd', blob bytea,
		price numeric, token uuid, day date, opens time, at timestamptz, wall timestamp, grid jsonb, part jsonb)`})
	registry := startRegistry(t, env)
	registry.SeedSchema("orders", 1, 1, sr.Schema{Schema: string(fileBytes(t, schemaFixtures+"order.avsc"))})
	registry.SeedSchema("orders", 2, 2, sr.Schema{Schema: `{"type":"record","name":"Order","fields":[{"name":"id","type":"int"}]}`})
	full := foreignRecord(t, "avro full")
	env.Produce(confluentFrame(1, full), confluentFrame(2, "\x0e"), confluentFrame(3, full), confluentFrame(1, full[:20]), `{"id":1}`, confluentFrame(1, full))
	env.Load()
	env.WantRows("select id, note, blob, price, token, day, opens, at at time zone 'UTC', wall, grid, part from t order by id",
		"7|d|NULL|NULL|NULL|NULL|NULL|NULL|NULL|NULL|NULL",
		`9007199254740993|設備 😀|\x00ff|1234567890123456789012345678901234.5678|6f9619ff-8b86-d011-b42d-00c04fc964ff|2024-03-01|08:30:00.25|`+
			`2026-03-01 05:30:00.123|2026-03-01 00:00:00.000001|[[1, null], [], [-3]]|{"sku": "s1", "next": {"sku": "s2", "next": null}}`)
	env.WantRows("select kafka_offset from oncesink.dead_letters order by 1", "2", "3", "4")
}

func TestProtobufLandsAsItsPostgresEquals(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{Route: []string{"format: protobuf"}, SQL: `create table t(id bigint primary key, big numeric, paid boolean default true,
		name text default 'd', count int, state text, steps int[], email text default 'none', at timestamptz, took interval, day date, price numeric)`})
	startRegistry(t, env).SeedSchema("orders", 1, 1, sr.Schema{Type: sr.TypeProtobuf, Schema: string(fileBytes(t, schemaFixtures+"order.proto"))})
	const firstMessage = "\x00"
	env.Produce(confluentFrame(1, firstMessage+foreignRecord(t, "protobuf full")), confluentFrame(1, firstMessage+foreignRecord(t, "protobuf zeros")))
	env.Load()
	env.WantRows("select id, big, paid, name, count, state, steps, email, at at time zone 'UTC', took, day, price from t order by id",
		"-1|18446744073709551615|t|Zürich|7|SENT|{-1,300}|a@example.com|1969-12-31 23:59:59.5|-25:00:01.5|2024-02-29|-123.45",
		"0|0|f||0|7|{}|none|1970-01-01 00:00:00|NULL|NULL|NULL")
	wantNothingRejected(t, env)
}

func TestARegistryThatIsDownOrRefusesHoldsAndRejectsNothing(t *testing.T) {
	t.Parallel()
	for name, status := range map[string]int{"down": 0, "refusing": http.StatusUnauthorized, "a proxy's 404": http.StatusNotFound} {
		t.Run(name, func(t *testing.T) {
			env := harness.New(t, harness.Options{SQL: numberedTable, Route: []string{"format: avro"}})
			registry := startRegistry(t, env)
			registry.SeedSchema("s", 1, 1, sr.Schema{Schema: `{"type":"record","name":"R","fields":[{"name":"id","type":"int"},{"name":"v","type":"string"}]}`})
			var mended atomic.Bool
			registry.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
				broken := status != 0 && !mended.Load()
				if broken {
					w.WriteHeader(status)
				}
				return broken
			})
			proxy := proxyTo(t, registry.URL())
			env.Set("schema_registry.url", proxy.URL(registry.URL()))
			if status == 0 {
				proxy.Refuse()
			}
			env.Produce(confluentFrame(1, "\x00\x04v0"))
			member := env.Start("--until-caught-up")
			member.WaitLog(holdingLine, "schema_registry")
			wantNumberedRows(t, env, 0)

			mended.Store(true)
			proxy.Resume()
			member.Wait().WantStatus(0)
			wantNumberedRows(t, env, 1)
		})
	}
}

func TestJSONSchemaRecordsLoadBesidePlainOnes(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	startRegistry(t, env).SeedSchema("s", 1, 1, sr.Schema{Type: sr.TypeJSON, Schema: `{"type":"object"}`})
	values := numberedRecords(0, 2)
	env.Produce(confluentFrame(1, values[0]), values[1])
	env.Load()
	wantNumberedRows(t, env, 2)
}
