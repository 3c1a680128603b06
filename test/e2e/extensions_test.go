//go:build kafka

package e2e

import (
	"encoding/json"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

func TestPostGISAndPgvectorValuesLandAsTheSourceHasThem(t *testing.T) {
	t.Parallel()
	server, err := testservers.StartPostgres(t.Context(), testservers.PostgresOptions{Program: &testservers.ExtendedPostgres})
	mustPass(t, err)
	t.Cleanup(func() { mustPass(t, server.Close()) })
	env := harness.New(t, harness.Options{
		DatabaseURL: server.URL,
		SQL:         string(fileBytes(t, "testdata/debezium/geo.sql")) + "create table t (like geo, at int primary key)",
		Route:       []string{"envelope: debezium", "columns: {at: kafka.offset}"},
	})
	records := capturedRecords(t, "testdata/debezium/geo.jsonl.gz")
	for _, record := range records {
		var wrapper struct{ Payload json.RawMessage }
		mustPass(t, json.Unmarshal(record.Value, &wrapper))
		records = append(records, &kgo.Record{Value: wrapper.Payload})
	}
	// MySQL's WKB has no SRID inside.
	const mysql = `{"wkb":"AQEAAAAAAAAAAIAlQBSuR+F69E1A","srid":4326}`
	env.ProduceRecords(append(records,
		&kgo.Record{Value: []byte(`{"op":"c","source":{},"after":{"id":1,"g":` + mysql + `}}`)},
		&kgo.Record{Value: []byte(`{"op":"c","source":{},"after":{"id":2,"gg":` + mysql + `}}`)})...)
	env.Load()
	wantNothingRejected(t, env)
	env.WantRows("select count(*) from t join geo on (t.id, t.g, t.gg, t.poly, t.v, t.h, t.s)::text = geo::text", "14")
}
