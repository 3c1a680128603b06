package infer

import (
	"strings"
	"testing"
)

func wantColumns(t *testing.T, p *Proposal, want ...string) {
	t.Helper()
	sql := strings.Join(strings.Fields(p.SQL), " ")
	for _, part := range want {
		if !strings.Contains(sql, " "+part) {
			t.Errorf("no %q in %s", part, sql)
		}
	}
	if p.Rejected > 0 {
		t.Errorf("%d dead letters: %q", p.Rejected, p.Notes)
	}
}

func TestDebeziumTypesGetTheSourcesColumns(t *testing.T) {
	const captures = "../../../../../test/e2e/testdata/debezium/"
	wantColumns(t, propose(t, "geo", captured(t, captures+"geo")),
		"EXISTS postgis;", "EXISTS vector;", "g geometry,", "gg geography,", "poly geometry,", "v vector,", "h halfvec,", "s sparsevec,")
	wantColumns(t, propose(t, "kinds", captured(t, captures+"kinds-schemas")),
		"c_date date,", "c_ts3 timestamp,", "c_tstz timestamptz,", "c_timetz timetz,", "c_point point,", "c_bit10 varbit,", "c_f8 numeric,")
}

func TestMongoDBDocumentsNeedNoPaths(t *testing.T) {
	const (
		id       = `{\"$oid\": \"65f1c0ffee0000000000000#\"}`
		document = `{\"_id\": ` + id + `,\"placed\": {\"$date\": 177232320025#},\"views\": {\"$numberLong\": \"#\"},` +
			`\"price\": {\"$numberDecimal\": \"#.50\"},\"tags\": [` + id + `],\"owner\": {\"ref\": ` + id + `}}`
	)
	p := propose(t, "orders", records(9, `{"op":"c","source":{"connector":"mongodb"},"after":"`+document+`"}`, `key={"id":"`+id+`"}`))
	wantColumns(t, p, "id text,", "placed timestamptz,", "views bigint,", "price numeric,", "tags text[],", "owner_ref text,")
	if len(p.Columns) != 6 || len(p.Route.Columns) != 1 {
		t.Errorf("entries %v for %s", p.Route.Columns, p.SQL)
	}
}
