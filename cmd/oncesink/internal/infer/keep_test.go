package infer

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/internal/row"
	"oncesink/sink/admin"
)

func TestDebeziumsTopicsKeepTheLast(t *testing.T) {
	for _, name := range []string{"bare_customers", "sch_customers", "flat_customers", "bare_order_items"} {
		p := propose(t, "customers", captured(t, name))
		sql := strings.Join(strings.Fields(p.SQL), " ")
		if p.Route.Keep != config.KeepLast || p.Route.Absent != config.AbsentKeep || p.Rejected > 0 || !strings.Contains(sql, "_oncesink bytea") {
			t.Errorf("%s: keep %s, notes %q\n%s", name, p.Route.Keep, p.Notes, p.SQL)
		}
	}
}

func TestWhatHasNoRowToChangeKeepsTheFirst(t *testing.T) {
	for name, p := range map[string]*Proposal{
		"no primary key": propose(t, "t", captured(t, "bare_audit_nopk")),
		"a log":          propose(t, "t", captured(t, "bare_customers"), "columns={op: change.op}"),
		"skipped":        propose(t, "t", captured(t, "bare_customers"), "skip=update,delete"),
		"a ledger":       propose(t, "t", captured(t, "bare_customers"), "unique_by=ledger"),
		"plain records":  propose(t, "t", records(20, `{"id":#}`, "key=#")),
	} {
		if p.Route.Keep != config.KeepFirst || strings.Contains(p.SQL, row.PositionColumn) {
			t.Errorf("%s: keep %s\n%s", name, p.Route.Keep, p.SQL)
		}
	}
}

func proposeFor(t *testing.T, in Input, settings ...string) *Proposal {
	t.Helper()
	in.Route = route(t, "t", settings...)
	p, err := Propose(t.Context(), in)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestACompactedTopicIsKeyedSoThatItsTombstonesApply(t *testing.T) {
	for key, want := range map[string]string{`#`: "code key", `k#`: "kafka_key key", `{"code":#}`: "code value.code"} {
		sample := slices.Concat(records(3, `{"code":#,"event_id":"a#"}`, "key="+key), records(1, `{"code":#,"event_id":"b#"}`, "key="+key))
		sample = append(sample, &kgo.Record{Key: sample[0].Key})
		p := proposeFor(t, Input{Records: sample, Compacted: true})
		got := p.Key.Columns[0] + " " + keySources(p)
		if got != want || p.Route.Keep != config.KeepLast || p.Route.Absent != config.AbsentReset || p.Rejected > 0 {
			t.Errorf("%s: key %s, route %+v, notes %q", key, got, p.Route, p.Notes)
		}
		if p := proposeFor(t, Input{Records: sample, Compacted: true}, "key=event_id"); p.Route.Keep != config.KeepFirst {
			t.Errorf("%s: a table of events keeps the %s", key, p.Route.Keep)
		}
	}
}

func TestAnExistingTableGetsThePositionOnce(t *testing.T) {
	table := &admin.Outline{Name: "t", Keys: [][]string{{"id"}}, Columns: []row.Column{{Name: "id", Type: bigintType.Type}}}
	in := Input{Records: captured(t, "bare_customers"), Table: table}
	if p := proposeFor(t, in); p.SQL != "ALTER TABLE t ADD COLUMN _oncesink bytea;\n" || p.Route.Keep != config.KeepLast {
		t.Errorf("keep %s: %s", p.Route.Keep, p.SQL)
	}
	table.Columns = append(table.Columns, row.Column{Name: row.PositionColumn, Type: positionType.Type})
	if p := proposeFor(t, in); p.SQL != "" || p.Rejected > 0 || strings.Contains(strings.Join(p.Notes, " "), row.PositionColumn) {
		t.Errorf("%s %q", p.SQL, p.Notes)
	}
	if p := proposeFor(t, in, "keep=last", "soft_delete=deleted_at"); p.SQL != "ALTER TABLE t ADD COLUMN deleted_at timestamptz;\n" {
		t.Errorf("with soft_delete: %s", p.SQL)
	}
	table.Keys, table.PartitionKey = nil, []string{"day"}
	if p := proposeFor(t, in); p.Route.Keep != config.KeepFirst || p.Route.UniqueBy != config.UniqueByLedger {
		t.Errorf("a partitioned table: %+v", p.Route)
	}
}
