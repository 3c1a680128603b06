package sink_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"oncesink/internal/message"
	"oncesink/sink"
	"oncesink/test/testservers"
)

const withOutcomes = ", outcomes: {topic: answers}"

func (f *fixture) messages(entry sink.OutboxEntry) []*kgo.Record {
	f.t.Helper()
	packed, err := f.db.Outbox().Read(f.t.Context(), entry)
	f.check(err)
	records, err := message.Unpack(packed, "answers")
	f.check(err)
	return records
}

// answers takes the outcomes out of the outbox.
func (f *fixture) answers(entries []sink.OutboxEntry) (outcomes []message.Outcome) {
	f.t.Helper()
	for _, entry := range entries {
		for _, r := range f.messages(entry) {
			var o message.Outcome
			f.check(json.Unmarshal(r.Value, &o))
			outcomes = append(outcomes, o)
		}
		f.check(f.db.Outbox().Remove(f.t.Context(), entry))
	}
	return outcomes
}

func TestOutcomesAreThoseOfWritingOneRecordAtATime(t *testing.T) {
	const columns = "day int, v int check (v >= 0)"
	for name, c := range map[string]struct {
		sql, route string
		foldsCase  bool
	}{
		"index":      {"create table t(id text primary key, " + columns + ")", "table: t", false},
		"citext":     {"create extension citext; create table t(id citext primary key, " + columns + ")", "table: t", true},
		"expression": {"create table t(id text, " + columns + "); create unique index on t(lower(id))", "table: t", true},
		"ledger":     {dailyTable, byLedger, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, c.sql)
			rapid.Check(t, func(rt *rapid.T) {
				f.exec("delete from t")
				table, rows, marked := f.table(c.route+withOutcomes), map[string]string{}, map[string]bool{}
				for range 3 {
					var values, want, got []string
					for range rapid.IntRange(1, 6).Draw(rt, "size") {
						id, v := rapid.StringMatching(`[abA]{1,2}`).Draw(rt, "id"), rapid.IntRange(-1, 6).Draw(rt, "v")
						value, key := fmt.Sprintf(`{"id":%q,"day":0,"v":%d}`, id, v), id
						if c.foldsCase {
							key = strings.ToLower(id)
						}
						outcome := message.Duplicate
						if rows[key] == "" && v < 0 {
							outcome = message.Rejected
						} else if rows[key] == "" {
							outcome, rows[key] = message.Inserted, value
						}
						differs := rows[key] != "" && !strings.HasSuffix(rows[key], fmt.Sprintf(":%d}", v))
						values, want = append(values, value), append(want, fmt.Sprintf(`%s {"id":%q} %s %t`,
							outcome, id, rows[key], differs))
					}
					b := f.batch(table, 0, values...)
					m := marks(b, func(key string) bool {
						defer func() { marked[key] = true }()
						return marked[key]
					})
					if rapid.Bool().Draw(rt, "no Redis") {
						m = nil
					}
					for _, o := range f.answers(f.write(table, b, m).Outbox) {
						got = append(got, fmt.Sprintf("%s %s %s %t", o.Outcome, o.Key, o.Row, slices.Contains(o.Differs, "v")))
					}
					if !slices.Equal(got, want) {
						rt.Fatalf("got  %q\nwant %q", got, want)
					}
				}
			})
		})
	}
}

func TestOnlyWhatIsAskedForEntersTheOutbox(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "create table t(id int primary key)")
	f.put(f.table("table: t"), `{"id":1}`, `{"id":1}`, `{`)
	table := f.table("table: t, dead_letter_topic: dead, outcomes: {topic: answers, publish: not_inserted}")
	f.put(table, `{"id":2}`)
	quiet := f.batch(table, 0, `{"id":2}`, `{`)
	quiet.Quiet = true
	f.write(table, quiet, nil)
	f.want("select count(*) from oncesink.outbox", "(0)")
	if got := f.answers(f.put(table, `{"id":3}`, `{"id":1}`).Outbox); len(got) != 1 || got[0].Source.Offset != 1 || !*got[0].Equal {
		t.Errorf("got %+v", got)
	}
}

func TestAnswersMuchLargerThanTheirBatchGoInSeveralEntries(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "create table t(id int primary key, v text default ''); insert into t values (1, repeat('x', 100000))")
	table := f.table("table: t" + withOutcomes)
	written := f.put(table, slices.Repeat([]string{`{"id":1}`}, 100)...).Outbox
	listed, err := f.db.Outbox().Entries(t.Context(), stream.Group, table.Table)
	f.check(err)
	if got := f.answers(listed); len(written) != 10 || len(got) != 100 || got[99].Source.Offset != 99 || len(got[99].Row) < 100000 {
		t.Errorf("%d answers in %d entries", len(got), len(written))
	}
}

func TestOutcomesRefuseATriggerThatChangesTheKey(t *testing.T) {
	t.Parallel()
	f := newFixture(t, `create table t(id text primary key);
		create function edit() returns trigger language plpgsql as 'begin new.id = lower(new.id); return new; end';
		create trigger edit before insert on t for each row execute function edit()`)
	table := f.table("table: t" + withOutcomes)
	if _, err := table.Write(t.Context(), f.batch(table, 0, `{"id":"A"}`), nil); err == nil ||
		!strings.Contains(err.Error(), "changes the key") {
		t.Errorf("got %v", err)
	}
}

func TestAnOutcomeAlwaysHasAKey(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "create table t(id int primary key)")
	table := f.table("table: t" + withOutcomes)
	records := f.messages(f.put(table, `{"id":1}`, `{`).Outbox[0])
	if got := fmt.Sprintf("%s %s", records[0].Key, records[1].Key); got != `{"id":1} events/0/1` {
		t.Errorf("got the keys %s", got)
	}
}

func TestAMissingGrantOnTheOutboxNeedsAPersonAndRejectsNoRow(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "create table t(id int primary key)")
	role := testservers.Name(t)
	f.exec(fmt.Sprintf(`create role %[1]q login password 'secret'; grant select, insert on t to %[1]q;
		grant usage on schema oncesink to %[1]q; grant select on all tables in schema oncesink to %[1]q`, role))
	f.connectAs(role, "secret")
	table := f.table("table: t, key: [id]" + withOutcomes)
	_, err := table.Write(t.Context(), f.batch(table, 0, `{"id":1}`), nil)
	if err == nil || !strings.Contains(err.Error(), "outbox") || sink.Transient(err) {
		t.Errorf("got %v, transient: %t", err, sink.Transient(err))
	}
}
