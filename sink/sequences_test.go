package sink_test

import (
	"testing"

	"oncesink/sink/admin"
)

func TestAnIdentityColumnThatTheRouteNamesTakesTheRecordsValue(t *testing.T) {
	t.Parallel()
	for route, want := range map[string]string{
		"table: t, key: [id]":                        "(41,1,a)",
		"table: t, columns: {id: value.id}":          "(41,1,a)",
		"table: t, key: [id], columns: {n: value.n}": "(41,7,a)",
		byLedger + ", columns: {n: value.n}":         "(41,7,a)",
	} {
		f := newFixture(t, "create table t(id int generated always as identity primary key, n int generated always as identity, v text)")
		for _, fast := range []bool{true, false} {
			f.exec("truncate t restart identity")
			result, err := f.attempt(f.table(route), route, fast, `{"id":41,"n":7,"v":"a"}`, `{"id":41,"n":8,"v":"b"}`)
			if err != nil || result.Fast != fast || result.Duplicates != 1 {
				t.Errorf("%s: got %+v, %v", route, result, err)
			}
			f.want("table t", want)
		}
	}
}

func TestASequenceThatIsBehindItsColumnIsFoundAndRejectsNoRecord(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"serial", "int generated always as identity"} {
		f := newFixture(t, "create table t(n "+kind+` primary key, id text unique, loose serial);
			insert into t overriding system value select g, g, g from generate_series(1, 100) g`)
		table := f.table("table: t")
		wantLagging := func(want int) {
			t.Helper()
			if lagging, err := admin.LaggingSequences(t.Context(), f.db, table.Table); len(lagging) != want || err != nil {
				t.Errorf("%s: got %v, %v", kind, lagging, err)
			}
		}
		wantLagging(1)
		_, err := f.attempt(table, "table: t", true, `{"id":"a"}`)
		f.wantHold(err, "t_n_seq")
		wantLagging(1)
		f.runFix(err)
		wantLagging(0)
		f.put(table, `{"id":"a"}`)
		f.want("select n from t where id = 'a'", "(101)")
		f.exec("alter sequence t_n_seq restart 500")
		wantLagging(0)
	}
}
