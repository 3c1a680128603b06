package sink_test

import (
	"fmt"
	"strings"
	"testing"

	"oncesink/sink"
)

// wantFates writes a batch, and checks its outcomes and that its counts agree with them.
func (f *fixture) wantFates(table *planned, want string, values ...string) {
	f.t.Helper()
	result := f.put(table, values...)
	var fates []string
	for _, o := range f.answers(result.Outbox) {
		if o.Code == sink.CodeDropped {
			o.Outcome = o.Code
		}
		fates = append(fates, o.Outcome)
	}
	if got := strings.Join(fates, " "); got != want {
		f.t.Errorf("got %s, want %s", got, want)
	}
	counts := map[string]int{
		"inserted": result.Inserted, "duplicate": result.Duplicates, "dropped": result.Dropped, "rejected": len(result.Rejected),
	}
	for fate, n := range counts {
		if n != strings.Count(want, fate) {
			f.t.Errorf("counted %v for %s", counts, want)
		}
	}
}

// trigger makes a row trigger on t with a body.
func trigger(when, body string) string {
	return fmt.Sprintf(`create function f() returns trigger language plpgsql as $$ begin %s; return new; end $$;
		create trigger f %s insert on t for each row execute function f();`, body, when)
}

func TestARowThatATriggerDropsIsNeitherInsertedNorADuplicate(t *testing.T) {
	t.Parallel()
	for _, route := range []string{"table: t", byLedger} {
		f := newFixture(t, parentTable+trigger("before", "if new.v = 0 then return null; end if"))
		table := f.table(route + withOutcomes)
		f.wantFates(table, "dropped inserted duplicate dropped dropped inserted",
			`{"id":"a","v":0}`, `{"id":"a","v":1}`, `{"id":"a","v":0}`, `{"id":"b","v":0}`, `{"id":"b","v":0}`, `{"id":"c","v":1}`)
		f.wantFates(table, "duplicate dropped rejected inserted",
			`{"id":"a","v":0}`, `{"id":"b","v":0}`, `{"id":"b","v":-1}`, `{"id":"b","v":2}`)
		f.want("table t", "(a,1) (b,2) (c,1)")
	}
}

func TestARecordWhoseKeyATriggerTurnsIntoAStoredOneIsADuplicate(t *testing.T) {
	t.Parallel()
	f := newFixture(t, parentTable+trigger("before", "new.id = lower(new.id)"))
	if r := f.put(f.table("table: t"), `{"id":"A"}`, `{"id":"a"}`, `{"id":"A"}`); r.Inserted != 1 || r.Duplicates != 2 {
		t.Errorf("got %+v", r)
	}
	for _, values := range [][]string{{`{"id":"A"}`}, {`{"id":"B"}`, `{"id":"b"}`}} {
		_, err := f.attempt(f.table("table: t"+withOutcomes), "", false, values...)
		f.wantHold(err, "changes the key")
	}
}

const verdicts = `
	if new.s = 'x' then raise exception 'no' using errcode = 'feature_not_supported'; end if;
	if new.s = 'y' then raise exception 'no' using errcode = 'datatype_mismatch'; end if;
	if new.s ~ '^[0-9A-Z]{5}$' then raise exception 'no' using errcode = new.s; end if;
	if new.s = 'pgp' then perform pgp_sym_decrypt('junk', 'key'); end if;
	if new.s = 'internal' then perform pg_describe_object(1, 1, 0); end if;
	case new.s when 'a', 'b' then null; end case`

func TestWhateverATriggerRaisesForOneRowRejectsOnlyThatRow(t *testing.T) {
	t.Parallel()
	var values []string
	for i, s := range []string{"a", "x", "y", "z", "pgp", "internal", "42501", "55000", "XX000", "53400", "b"} {
		values = append(values, fmt.Sprintf(`{"id":%d,"s":%q}`, i, s))
	}
	for _, when := range []string{"before", "after"} {
		for _, route := range []string{"table: t", byLedger} {
			t.Run(when+" "+route, func(t *testing.T) {
				t.Parallel()
				f := newFixture(t, "create extension pgcrypto; create table t(id int primary key, s text);"+trigger(when, verdicts))
				table := f.table(route)
				for _, size := range []int{1, len(values)} {
					f.exec("truncate t, oncesink.dead_letters")
					for at := 0; at < len(values); at += size {
						b := f.batch(table, at, values[at:at+size]...)
						f.write(table, b, marks(b, nothingSeen))
					}
					f.want("table t", "(0,a) (10,b)")
					f.want("select string_agg(code, '-' order by kafka_offset) from oncesink.dead_letters",
						"(0A000-42804-20000-39000-XX000-42501-55000-XX000-53400)")
				}
				// In an empty table, a later record shows that the trigger works.
				f.exec("truncate t")
				if r := f.put(table, values[1:]...); r.Inserted != 1 || len(r.Rejected) != len(values)-2 {
					t.Errorf("got %+v", r)
				}
			})
		}
	}
}

func TestATriggerThatIsBrokenForEveryRowHolds(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "create extension pgcrypto; create table t(id int primary key, s text); insert into t values (0, 'a')")
	values := []string{`{"id":0,"s":"a"}`, `{"id":1,"s":"a"}`, `{"id":2,"s":"b"}`}
	for _, when := range []string{"before", "after"} {
		for _, body := range []string{
			"perform new.gone", "insert into nowhere values (1)", "perform pgp_sym_decrypt('junk', 'key')",
			"raise 'closed' using errcode = '55000'", "set local role pg_monitor; perform from t",
		} {
			f.exec("drop function if exists f cascade;" + trigger(when, body))
			_, err := f.attempt(f.table("table: t"), "table: t", true, values...)
			f.wantHold(err)
		}
	}
	f.want("select count(*) from oncesink.dead_letters", "(0)")
}
