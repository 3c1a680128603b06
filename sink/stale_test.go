package sink_test

import (
	"fmt"
	"testing"

	"oncesink/test/testservers"
)

func TestTheRowsOfAnAttachedTableCount(t *testing.T) {
	t.Parallel()
	f := newFixture(t, dailyTable)
	role := testservers.Name(t)
	f.exec(fmt.Sprintf(`create role %[1]q login password 'secret'; grant select, insert on t to %[1]q;
		grant usage, create on schema oncesink to %[1]q; grant all on all tables in schema oncesink to %[1]q`, role))
	f.connectAs(role, "secret")
	table := f.table(byLedger)
	f.put(table, `{"id":"first","day":0}`)
	for id, change := range []string{
		"create table u(like t including all); insert into u values ('0', 5); alter table t attach partition u for values from (5) to (6)",
		"alter table t detach partition u; insert into u values ('1', 5); alter table t attach partition u for values from (5) to (6)",
		`create table m(like t including all) partition by list (v); create table deep partition of m default;
			insert into m values ('2', 6); alter table t attach partition m for values from (6) to (7)`,
		"alter table t detach partition m; insert into m values ('3', 6); alter table t attach partition m for values from (6) to (7)",
		`create table w(like t including all); grant select on w to public;
			insert into w values ('4', 6, 4); alter table m attach partition w for values in (4)`,
	} {
		f.exec(change)
		if r := f.put(table, fmt.Sprintf(`{"id":"%d","day":0}`, id)); r.Duplicates != 1 {
			t.Errorf("after %s: %+v", change, r)
		}
	}
}

func TestTheRowsOfANewChildCount(t *testing.T) {
	t.Parallel()
	f := newFixture(t, parentTable)
	table := f.table(byLedger)
	f.put(table, `{"id":"a"}`)
	f.exec("create table child(like t including all); insert into child values ('b'); alter table child inherit t")
	f.put(table, `{"id":"b"}`)
	f.want("select id from t", "(a) (b)")
}

func TestALedgerIsFilledAgainAfterASpellWithoutIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t, dailyTable+"create unique index on t(id, day)")
	f.put(f.table(byLedger), `{"id":"first","day":0}`)
	for id, route := range []string{"table: t", "table: t, key: [id, day], unique_by: ledger"} {
		f.put(f.table(route), fmt.Sprintf(`{"id":"%d","day":0}`, id))
		if r := f.put(f.table(byLedger), fmt.Sprintf(`{"id":"%d","day":1}`, id)); r.Duplicates != 1 {
			t.Errorf("after %s: %+v", route, r)
		}
	}
}

func TestARegistrationThatListsNoPartitionsIsNotFilledAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t, dailyTable)
	f.put(f.table(byLedger), `{"id":"a","day":0}`)
	f.exec("update oncesink.ledger_tables set attached = null; insert into t values ('unseen', 0)")
	f.check(f.table(byLedger).Prepare(t.Context()))
	f.want("select key_1 from "+f.ledger(), "(a)")
	if f.table(byLedger).NeedsFill() {
		t.Error("the ledger still needs a fill")
	}
}
