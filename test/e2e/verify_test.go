package e2e

import (
	"fmt"
	"net/url"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/consumer/repair/audit"
	"oncesink/test/harness"
	"oncesink/test/testservers"
)

func TestVerifyAccountsForEveryRecord(t *testing.T) {
	t.Parallel()
	env := repairLoaded(t, 10)
	env.Produce(`{"id":1,"v":99}`, `{"id":2,"v":-1}`, `{"id":20,"v":-1}`, `not json`, `{"id":5,"v":5}`)
	env.ProduceRecords(&kgo.Record{Key: []byte("tombstone")})
	env.Load()
	env.Produce(repairRecords(30, 33)...)
	env.Run("verify").WantStatus(0).WantStdout("16 records checked and accounted for, but", "2 dead letters",
		"3 offsets past the live group's checkpoint",
		"2 records whose key is stored with different values")
	env.Run("verify", "--to", "latest").WantStatus(1).WantStderr("3 rows missing")

	env.Exec("delete from t where id in (5, 6, 7); delete from oncesink.dead_letters where code = 'decode'")
	for _, size := range []int{1, 1000} {
		env.Set("batch.max_records", size)
		r := stdoutJSON[audit.Report](t, env.Run("verify", "--json", "--limit", "2").WantStatus(1)).Routes[0]
		got := fmt.Sprint(r.Records, r.Stored, r.Skipped, r.MissingRows)
		for _, findings := range []audit.Findings{r.Missing, r.Different, r.DeadLetters, r.Undecodable} {
			got += fmt.Sprint("; ", findings.Count)
			for _, f := range findings.Listed {
				got += fmt.Sprintf(" @%d:%s%v", f.Offset, f.Key["id"], f.Columns)
			}
		}
		if want := "16 7 1 3; 4 @5:5[] @6:6[]; 2 @10:1[v] @11:2[v]; 1 @12:[]; 1 @13:[]"; got != want {
			t.Errorf("in batches of %d:\n got %s\nwant %s", size, got, want)
		}
	}
	env.Run("verify", "--limit", "2").WantStatus(1).WantStdout("3 rows missing", "id=6", "and 1 more", "1 undecodable record with no dead letter")
	env.Run("replay", "--from", "earliest").WantStatus(0)
	env.Run("verify").WantStatus(0)
}

func TestVerifyNeedsOnlyToRead(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: repairTable})
	env.Produce(repairRecords(0, 3)...)
	env.Run("verify").WantStatus(1).WantStdout("The group has no checkpoint", "3 rows missing")
	env.Run("replay", "--from", "earliest", "--dry-run").WantStatus(0).WantStdout("3 would be restored")
	env.Run("dead-letters", "list").WantStatus(0).WantStdout("No dead letters")
	env.Run("dead-letters", "retry").WantStatus(0).WantStdout("No dead letters")
	env.WantRows("select count(*) from pg_namespace where nspname = 'oncesink'", "0")
	env.Load()

	role := testservers.Name(t)
	env.Exec(fmt.Sprintf(`create role %[1]q login password 'secret'; alter role %[1]q set default_transaction_read_only = on;
		grant usage on schema oncesink to %[1]q; grant select on all tables in schema public, oncesink to %[1]q`, role))
	asReader, err := url.Parse(env.DatabaseURL)
	mustPass(t, err)
	asReader.User = url.UserPassword(role, "secret")
	env.Set("postgres.url", asReader.String())
	redis := proxyTo(t, testservers.RedisURL(t))
	redis.Refuse()
	env.Set("redis.url", "redis://"+redis.Addr)
	if result := env.Run("verify").WantStatus(0).WantStdout("3 records checked"); result.Stderr != "" {
		t.Errorf("verify logged %s", result.Stderr)
	}
}

func TestVerifySaysWhatRetentionRemoved(t *testing.T) {
	t.Parallel()
	env := repairLoaded(t, 10)
	removeRecords(t, env, 4)
	env.Run("verify").WantStatus(0).WantStdout("Retention has removed", "0 to 3", "6 records checked")
	env.Run("verify", "--from", "2").WantStatus(1).WantStdout("2 to 3").WantStderr("2 offsets removed by retention")
	env.Run("verify", "--to", "3").WantStatus(1).WantStdout("0 to 2", "nothing was checked")
	env.Run("verify", "--from", "4", "--json").WantStatus(0).WantStdout(`"removed_by_retention": []`)
}

func TestVerifyBeginsWhereTheGroupDid(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: repairTable})
	env.Set("kafka.start", "latest")
	env.Produce(repairRecords(0, 3)...)
	env.Load()
	env.Produce(repairRecords(3, 5)...)
	env.Load()
	env.Run("verify").WantStatus(0).WantStdout("3 offsets before the group's start", "2 records checked")
	env.Run("verify", "--from", "earliest").WantStatus(1).WantStdout("3 rows missing")
}

func TestVerifyEndsInsideAnAbortedTransaction(t *testing.T) {
	t.Parallel()
	env := repairLoaded(t, 2)
	producer := env.NewClient(kgo.TransactionalID(testservers.Name(t)))
	err := producer.BeginTransaction()
	if err == nil {
		err = producer.ProduceSync(t.Context(), harness.Records(env.Topic, 0, repairRecords(2, 6)...)...).FirstErr()
	}
	if err == nil {
		err = producer.EndTransaction(t.Context(), kgo.TryAbort)
	}
	mustPass(t, err)
	env.Load()
	env.Run("verify").WantStatus(0).WantStdout("2 records checked")
	env.Run("verify", "--to", "4").WantStatus(0).WantStdout("2 records checked")
}

func TestVerifyFindsKeysStoredTwice(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: "create table t(id int not null, v int); create index on t(id)", Route: []string{"key: [id]", "unique_by: ledger"}})
	env.Produce(repairRecords(0, 3)...)
	env.Load()
	env.Run("verify").WantStatus(0)
	env.Exec("insert into t values (1, 7)")
	env.Run("verify").WantStatus(1).WantStdout("1 key stored twice", `{"id":1}`)
}
