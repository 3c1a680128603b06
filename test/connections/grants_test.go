package connections

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"oncesink/sink"
	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// The manual's blocks of grants, in its order.
const (
	toLoad = iota
	forSerial
	toRepair
	toKeepLast
	toPublish
	forLedger
	toStartLatest
	blocks
)

const (
	orders = `create table orders(id int primary key, total int check (total > 0), made bigint generated always as identity);`
	events = `create table orders(id int, total int check (total > 0), day date not null default '2026-03-01') partition by range (day);
		create table march partition of orders for values from ('2026-03-01') to ('2026-04-01');
		create index on orders(id);`
)

// leastPrivileged returns an Env whose oncesink has a role of its own, with
// only the manual's grants, on a schema that an administrator has made.
func leastPrivileged(t *testing.T, schema string, route []string, granted ...int) (env *harness.Env, role string) {
	t.Helper()
	env = newEnv(t, harness.Options{SQL: schema + sink.SchemaSQL(), Table: "orders", Route: route})
	role, database := testservers.Name(t), env.Rows("select current_database()")[0]
	env.Exec(fmt.Sprintf("create role %s login password 'p'; revoke all on database %s from public; revoke all on schema public from public", role, database))
	grants := documented(t, "connections.md", "(?s)```sql\n(.*?)```")
	if len(grants) != blocks {
		t.Fatalf("the manual has %d blocks of grants, want %d", len(grants), blocks)
	}
	for _, block := range granted {
		env.Exec(strings.NewReplacer("TO oncesink", "TO "+role, "DATABASE shop", "DATABASE "+database).Replace(grants[block][1]))
	}
	env.Set("postgres.url", strings.Replace(env.DatabaseURL, "postgres@", role+":p@", 1))
	return env, role
}

// loadsOrders takes new rows, duplicates and bad records through both kinds of write.
func loadsOrders(env *harness.Env) {
	env.Produce(ids(1, 200)...)
	env.Run("check").WantStatus(0)
	env.Load()
	env.Produce(slices.Concat(ids(101, 300), []string{`{"id":301,"total":-1}`, `{"id":`})...)
	env.Load()
	env.Produce(ids(291, 300)...)
	env.Load("--set", "postgres.write=on_conflict")
	env.WantRows("select count(*), (select count(*) from oncesink.dead_letters) from orders", "300|2")
	env.Run("verify").WantStatus(0)
	env.Run("status").WantStatus(0)
	env.Run("dead-letters", "list").WantStatus(0)
}

func repairsOrders(env *harness.Env) {
	env.Exec("delete from orders where id <= 5")
	env.Run("replay", "--from", "earliest").WantStatus(0)
	env.Exec("alter table orders drop constraint orders_total_check")
	env.Run("dead-letters", "retry")
	env.WantRows("select count(*), (select count(*) from oncesink.dead_letters) from orders", "301|1")
	env.Run("dead-letters", "purge", "--yes").WantStatus(0)
	env.WantRows("select count(*) from oncesink.dead_letters", "0")
}

func TestTheDocumentedGrantsLoad(t *testing.T) {
	t.Parallel()
	env, _ := leastPrivileged(t, orders, nil, toLoad)
	loadsOrders(env)
}

func TestTheDocumentedGrantsRepairATableWithASerial(t *testing.T) {
	t.Parallel()
	env, _ := leastPrivileged(t, orders+"alter table orders add number serial;", nil, toLoad, forSerial, toRepair)
	loadsOrders(env)
	repairsOrders(env)
}

func TestTheDocumentedGrantsKeepTheLastRecord(t *testing.T) {
	t.Parallel()
	env, _ := leastPrivileged(t, orders+"alter table orders add _oncesink bytea;",
		[]string{"keep: last", "delete_when: value.total == 0"}, toLoad, toKeepLast)
	for _, total := range []string{"1", "2", "0", "3"} {
		env.ProduceTo(env.Topic, 0, `{"id":1,"total":`+total+`}`)
		env.Load()
		env.WantRows("select coalesce(max(total), 0) from orders", total)
	}
	env.Run("verify").WantStatus(0)
	env.Run("ledger", "prune").WantStatus(0)
}

func TestTheDocumentedGrantsPublishOutcomes(t *testing.T) {
	t.Parallel()
	env, _ := leastPrivileged(t, orders, nil, toLoad, toPublish)
	answers := publishes(env)
	loadsOrders(env)
	wantPublished(t, env, answers...)
	env.WantRows("select count(*) from oncesink.outbox", "0")
}

// publishes gives the route a topic for outcomes and one for dead letters.
func publishes(env *harness.Env) []string {
	outcomes, letters := env.NewTopic(1), env.NewTopic(1)
	env.Routes[0] = append(env.Routes[0], "outcomes: {topic: "+outcomes+"}", "dead_letter_topic: "+letters)
	return []string{outcomes, letters}
}

func wantPublished(t *testing.T, env *harness.Env, topics ...string) {
	t.Helper()
	ends, err := env.Admin.ListEndOffsets(t.Context(), topics...)
	must(t, err)
	for _, topic := range topics {
		if end, _ := ends.Lookup(topic, 0); end.Offset <= 0 {
			t.Errorf("nothing was published to %s", topic)
		}
	}
}

var ledgerRoute = []string{"unique_by: ledger", "key: [id]"}

func TestTheDocumentedGrantsKeepALedger(t *testing.T) {
	t.Parallel()
	env, _ := leastPrivileged(t, events, ledgerRoute, toLoad, toRepair, forLedger)
	loadsOrders(env)
	repairsOrders(env)
	env.Run("ledger", "fill").WantStatus(0)
	env.Run("ledger", "prune").WantStatus(0)
}

func TestWithoutCreateAnAdministratorIsToldHowToMakeTheLedger(t *testing.T) {
	t.Parallel()
	env, role := leastPrivileged(t, events, ledgerRoute, toLoad, forLedger)
	env.Exec("revoke create on schema oncesink from " + role)
	_, statements, _ := strings.Cut(env.Run("run").WantStatus(2).Stderr, "have an administrator run:")
	env.Exec(statements)
	loadsOrders(env)
}

func TestWithoutCreateAnAdministratorIsAskedForTheSchema(t *testing.T) {
	t.Parallel()
	env, _ := leastPrivileged(t, orders, nil, toLoad)
	env.Exec("drop schema oncesink cascade")
	refused(t, env, "have an administrator run the output of `oncesink check --schema-sql`")
}

func TestStartLatestNeedsOnlyItsGrant(t *testing.T) {
	t.Parallel()
	env, _ := leastPrivileged(t, orders, nil, toLoad, toStartLatest)
	env.Set("kafka.start", "latest")
	env.Produce(ids(1, 2)...)
	env.Load()
	env.Produce(ids(3, 3)...)
	env.Load()
	env.WantRows("select id from orders", "3")
}

func TestCheckCoversTheGrantOfStartLatest(t *testing.T) {
	t.Parallel()
	env, role := leastPrivileged(t, orders, nil, toLoad)
	env.Set("kafka.start", "latest")
	env.Run("check").WantStatus(1).WantStdout("GRANT SELECT, INSERT ON oncesink.subscriptions TO")
	env.Exec("drop schema oncesink cascade")
	env.Exec(env.Run("check", "--schema-sql", "--role", role).WantStatus(0).Stdout)
	env.Run("check").WantStatus(0)
	env.Load()
}

func TestAnAdministratorIsToldHowToUpgradeTheSchema(t *testing.T) {
	t.Parallel()
	// The ledger's CREATE on the schema is not enough to migrate it.
	env, _ := leastPrivileged(t, orders, nil, toLoad, forLedger)
	env.Exec(`drop table oncesink.ledger_tables, oncesink.outbox, oncesink.subscriptions; delete from oncesink.migrations where version > 1`)
	refused(t, env, "have an administrator run the SQL that `oncesink check` prints")
	var report struct {
		Findings []struct{ Subject, Level, Fix string }
	}
	must(t, json.Unmarshal([]byte(env.Run("check", "--json").WantStatus(1).Stdout), &report))
	for _, f := range report.Findings {
		if f.Subject == "postgres" && f.Level == "failure" {
			env.Exec(f.Fix)
		}
	}
	loadsOrders(env)
}
