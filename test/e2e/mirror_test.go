package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"oncesink/test/harness"
)

// captures holds what a real Debezium wrote, with the source's tables and final rows. It is kept beside the checkout.
const captures = "../../../shared/debezium/"

func needCaptures(t *testing.T) {
	t.Helper()
	if _, err := os.Stat(captures); err != nil {
		t.Skip("Debezium's captures are not beside the checkout")
	}
}

// produceCapture sends a capture to a new topic with its partitions.
func produceCapture(t *testing.T, env *harness.Env, name string) (topic string) {
	topic = env.NewTopic(3)
	records := capturedPartitions(t, captures+name+".jsonl.gz")
	for _, r := range records {
		r.Topic = topic
	}
	env.ProduceRecords(records...)
	return topic
}

// createSource gives the database the source's tables, with their final rows.
func createSource(t *testing.T, env *harness.Env) {
	dump := string(fileBytes(t, captures+"final-rows.sql"))
	env.Exec(string(fileBytes(t, captures+"source.sql")) + `alter table orders add column coupon text default 'none';
		alter table orders drop constraint orders_customer_id_fkey;
		alter table order_items drop constraint order_items_order_id_fkey;` + dump[strings.Index(dump, "INSERT INTO"):])
}

func seedCapturedSchemas(t *testing.T, env *harness.Env) {
	var schemas map[string]struct {
		Schema     string
		References []sr.SchemaReference
	}
	mustPass(t, json.Unmarshal(fileBytes(t, captures+"avro/schemas.json"), &schemas))
	registry := startRegistry(t, env)
	for name, schema := range schemas {
		id, err := strconv.Atoi(name)
		mustPass(t, err)
		registry.SeedSchema(name, 1, id, sr.Schema{Schema: schema.Schema, References: schema.References})
	}
}

// wantMirrored compares the text of a source table's rows with their copies', both ways.
func wantMirrored(env *harness.Env, table string) {
	columns := env.Rows(`select string_agg(attname, ', ' order by attnum)
		from pg_attribute where attrelid = $1::regclass and attnum > 0`, table)[0]
	env.WantRows(fmt.Sprintf(`select left(source, 300), left(copy, 300)
		from (select row(%s)::text as source from public.%s) s
		full join (select row(%[1]s)::text as copy from mirror.%[2]s) c on source = copy
		where source is null or copy is null`, columns, table))
}

func TestDebeziumsCapturesGiveTheSourcesFinalRows(t *testing.T) {
	t.Parallel()
	needCaptures(t)
	// Kafka gets the default in place of NULL, and no unchanged large value of a row whose key changes.
	const lost = `update customers set tier = 'basic' where id = 2;
		delete from docs; delete from customers where id = 100;`
	letters := []string{"mirror.customers|no_row|t", "mirror.docs|no_row|t"}
	for folder, c := range map[string]struct {
		route   []string
		columns map[string]string
		// absent takes from the source what the capture lacks.
		absent  string
		letters []string
	}{
		"sch":  {absent: lost, letters: letters},
		"flat": {absent: lost + "delete from kinds where id not in (select id from mirror.kinds)", letters: letters},
		"bare": {
			route:   []string{"decimals: base64"},
			columns: map[string]string{"kinds": kindsUnits, "orders": "columns: {ship_on: {epoch: days}}"},
			absent:  lost, letters: letters,
		},
		"avro": {route: []string{"format: avro"}, absent: "delete from customers where id = 2"},
	} {
		t.Run(folder, func(t *testing.T) {
			t.Parallel()
			env := harness.New(t, harness.Options{SQL: "create schema mirror"})
			env.Routes = nil
			if folder == "flat" {
				env.Set("batch.max_records", 1)
			}
			createSource(t, env)
			if folder == "avro" {
				seedCapturedSchemas(t, env)
			}
			tables := []string{"customers", "orders", "docs", "docs_full", "kinds"}
			for _, table := range tables {
				env.Exec(fmt.Sprintf("create table mirror.%s (like %[1]s including all, _oncesink bytea)", table))
				env.AddRoute(produceCapture(t, env, folder+"/"+table), "mirror."+table,
					append([]string{"envelope: debezium", "keep: last", "key: [id]", c.columns[table]}, c.route...)...)
			}
			wantFinalRows := func() {
				t.Helper()
				env.WantRows("select table_name, code, reason like '%REPLICA IDENTITY FULL%' from oncesink.dead_letters order by 1",
					c.letters...)
				for _, table := range tables[:4] {
					wantMirrored(env, table)
				}
				env.WantRows(fmt.Sprintf(`select id from kinds k full join mirror.kinds m using (id)
					where k.ctid is null or m.ctid is null
						or id %% 1000 not in (%s) and not starts_with(m::text, left(k::text, -1) || ',')`,
					strings.ReplaceAll(lostKinds, " ", ", ")))
			}
			env.Load()
			env.Exec(c.absent)
			env.WantRows("select count(*) >= 5 from kinds", "t")
			wantFinalRows()

			replayed := stdoutJSON[replayCounts](t, env.Run("replay", "--from", "earliest", "--json").WantStatus(0))
			if replayed.Restored+replayed.Updated+replayed.Deleted > 0 {
				t.Errorf("the replay changed rows: %+v", replayed)
			}
			wantFinalRows()
			env.Run("verify").WantStatus(0)
		})
	}
}

// The capture has an update whose LSN is below its snapshot row's, reads with no LSN, and updates that were sent twice.
func TestDebeziumsEventsApplyInKafkasOrder(t *testing.T) {
	t.Parallel()
	needCaptures(t)
	env := harness.New(t, harness.Options{
		SQL: "create table t(id int primary key, v text, _oncesink bytea)", Route: []string{"envelope: debezium", "keep: last"},
	})
	records := capturedRecords(t, filepath.Join(captures, "ord/acct.jsonl.gz"))
	env.ProduceRecords(records[:6]...)
	env.Load()
	env.WantRows("select v from t order by id",
		"new: in flight at the snapshot", "began first, committed last", "began last, committed first")
	env.ProduceRecords(records[6:]...)
	env.Load()
	env.Run("replay", "--from", "earliest").WantStatus(0)
	env.WantRows("select v from t order by id", "crash 3", "began first, committed last", "began last, committed first")
	env.Run("verify", "--strict").WantStatus(0)
}

func TestDebeziumsTruncateAppliesOnlyWhereOnePartitionFeedsTheTable(t *testing.T) {
	t.Parallel()
	needCaptures(t)
	const table = `create table %s(order_id int, line_no int, sku text, qty int, price numeric, _oncesink bytea,
		primary key (order_id, line_no));`
	route := []string{"envelope: debezium", "keep: last"}
	env := harness.New(t, harness.Options{SQL: fmt.Sprintf(table, "t") + fmt.Sprintf(table, "spread"), Route: route})
	env.AddRoute(produceCapture(t, env, "sch/order_items"), "spread", route...)
	records := capturedPartitions(t, captures+"sch/order_items.jsonl.gz")
	slices.SortStableFunc(records, func(a, b *kgo.Record) int { return a.Timestamp.Compare(b.Timestamp) })
	for _, r := range records {
		r.Partition = 0
	}
	env.ProduceRecords(records[:3]...)
	env.Load()
	env.Exec("create table backup as table t")
	env.ProduceRecords(records[3:]...)
	env.Load()
	const rows, last = "select order_id, line_no, sku, qty, price from t", "10|1|after truncate|9|9.99"
	env.WantRows(rows, last)
	env.WantRows("select distinct table_name, code from oncesink.dead_letters", "public.spread|unordered")
	env.Run("verify").WantStatus(0)

	env.Run("replay", "--from", "earliest").WantStatus(0)
	env.WantRows(rows, last)
	env.Exec("insert into t select * from backup where order_id = 11")
	env.Run("verify").WantStatus(1).WantStderr("1 delete whose row is still there")
	env.Run("replay", "--from", "earliest").WantStatus(0)
	env.WantRows(rows, last)
	env.Run("verify").WantStatus(0)
}

func TestInitMirrorsACaptureOfDebeziums(t *testing.T) {
	t.Parallel()
	needCaptures(t)
	for _, folder := range []string{"sch", "flat"} {
		t.Run(folder, func(t *testing.T) {
			t.Parallel()
			env := harness.New(t, harness.Options{})
			env.Routes = nil
			env.AddRoute(produceCapture(t, env, folder+"/orders"), "t")
			initAndLoad(t, env)
			env.WantRows("select id, customer_id, status, total, ship_on from t order by id",
				"10|100|paid|19.90|2026-03-03", "12|2|new|3.00|NULL",
				"13|2|new|-26588.88|NULL", "14|2|new|-3052.19|NULL", "15|2|new|7.00|NULL", "16|2|new|-26588.24|NULL")
		})
	}
}
