package sink_test

import (
	"errors"
	"strings"
	"testing"

	"oncesink/sink"
)

func (f *fixture) wantKey(route, want string) {
	f.t.Helper()
	plan := f.table(route).plan
	var names []string
	for _, c := range plan.Columns[:plan.KeyColumns] {
		names = append(names, c.Name)
	}
	if got := strings.Join(names, ","); got != want {
		f.t.Errorf("%s has the key %s, want %s", route, got, want)
	}
}

func TestTheKeyOfFirstUseOutlastsTheIndexes(t *testing.T) {
	t.Parallel()
	const route = "table: t"
	f := newFixture(t, "create table t(id int primary key, email text)")
	table := f.table(route)
	f.lookup(table, sink.LookupOptions{}, `{"id":1}`)
	f.want("select count(*) from oncesink.table_keys", "(0)")
	f.put(table, `{"id":1,"email":"a"}`)

	f.exec("create unique index on t(email)")
	f.wantKey(route, "id")
	f.exec("alter table t drop constraint t_pkey")
	_, err := f.attempt(table, route, false, `{"id":1,"email":"b"}`)
	f.wantHold(err, "has been (id)", "set the route's key to [email]")
	f.wantKey("table: t, key: [email]", "email")
	f.runFix(err)
	f.wantKey(route, "id")

	f.exec("alter table t rename id to number")
	_, err = f.load(route)
	f.wantHold(err, "no longer has the column id", "[number]")
	f.exec("alter table t rename number to id; alter table t rename to u")
	f.wantKey("table: u", "id")
}

func TestATableThatIsMadeAgainMayHaveAnotherKeyOnlyWhileItIsEmpty(t *testing.T) {
	t.Parallel()
	const route = "table: t"
	f := newFixture(t, "create table t(id int primary key, email text)")
	f.check(f.table(route).Prepare(t.Context()))
	f.exec("drop table t; create table t(id int unique, email text unique)")
	f.wantKey(route, "id")
	f.exec("drop table t; create table t(id int, email text unique); insert into t values (1, 'a')")
	_, err := f.load(route)
	f.wantHold(err, "has been (id)")
	f.exec("truncate t")
	f.put(f.table(route), `{"id":1,"email":"a"}`)
	f.exec("create unique index on t(id)")
	f.wantKey(route, "email")
}

func TestARememberedKeyKeepsItsExpression(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "create table t(email varchar); create unique index folded on t(lower(email))")
	f.put(f.table("table: t"), `{"email":"a"}`)
	f.exec("create unique index on t(email); alter table t alter email type text")
	if r := f.put(f.table("table: t"), `{"email":"A"}`); r.Duplicates != 1 {
		t.Errorf("got %+v", r)
	}
	f.exec("drop index folded")
	_, err := f.load("table: t")
	f.wantHold(err, "CREATE UNIQUE INDEX ON public.t (lower(")
	f.runFix(err)
	f.wantKey("table: t", "email")
}

func TestAMemberYieldsToTheKeyThatAnotherRememberedFirst(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "create table t(id int primary key, email text)")
	table := f.table("table: t")
	f.exec("insert into oncesink.table_keys values ('public.t', 't', '{email}', '{}')")
	if _, err := table.Write(t.Context(), f.batch(table, 0, `{"id":1}`), nil); !errors.Is(err, sink.ErrTableChanged) {
		t.Errorf("got %v", err)
	}
}
