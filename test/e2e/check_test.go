package e2e

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// checkReport is what the tests read of `check --json`.
type checkReport struct {
	Findings []struct{ Subject, Level, Text, Fix string }
	Samples  []struct {
		Rows, Duplicates int
		DeadLetters      int      `json:"dead_letters"`
		Different        int      `json:"different_duplicates"`
		Unmapped         []string `json:"unmapped_fields"`
	}
}

func TestCheckForetellsTheLoadAndWritesNothing(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: `create table t(n serial, id text primary key, code varchar(2) not null default 'x', price numeric(4,1) check (price > 0))`})
	env.Produce(`{"id":"a","price":1.26,"extra":1}`, `{"id":"a","price":1.3}`, `{"id":"a","price":2}`, `{"id":"b","code":"long"}`,
		`{"id":"c","price":-1}`, `{"id":"d","code":null}`, `{"id":"e","price":"x"}`, `{"id":"b","code":"ok"}`)
	env.Run("check", "--show", "5").WantStatus(0).WantStdout("the fast write applies", "id=a differs in price", "dropped: extra",
		"(default)", "1.3", "column code: value too long", "t_price_check", "NOT NULL", "no memory limit")
	sample := stdoutJSON[checkReport](t, env.Run("check", "--json").WantStatus(0)).Samples[0]
	env.WantRows("select to_regnamespace('oncesink'), is_called, (select count(*) from t) from t_n_seq", "NULL|f|0")
	if groups, err := env.Admin.ListGroups(t.Context()); err != nil || groups[env.Group].Group != "" {
		t.Errorf("the group exists: %v", err)
	}
	if sample.Different != 1 || sample.Duplicates != 2 || fmt.Sprint(sample.Unmapped) != "[extra]" {
		t.Errorf("sample: %+v", sample)
	}
	env.Load()
	env.WantRows("select count(*), (select count(*) from oncesink.dead_letters) from t", fmt.Sprint(sample.Rows, "|", sample.DeadLetters))
}

func TestCheckGivesFixesThatWork(t *testing.T) {
	t.Parallel()
	role := testservers.Name(t)
	env := harness.New(t, harness.Options{Route: []string{"key: [id]"}, SQL: fmt.Sprintf(`create role %q login password 'secret';
		create table t(n serial, id text);
		create table p(id text, day int) partition by list (day); create table p1 partition of p for values in (1)`, role)})
	env.AddRoute(env.Topic, "p", "key: [id]", "unique_by: ledger")
	address, err := url.Parse(env.DatabaseURL)
	if err != nil {
		t.Fatal(err)
	}
	address.User = url.UserPassword(role, "secret")
	env.Set("postgres.url", address.String())
	env.Produce(`{"id":"a","day":1}`, `{"id":"b","day":2}`)
	for _, f := range stdoutJSON[checkReport](t, env.Run("check", "--json").WantStatus(1)).Findings {
		if strings.HasPrefix(f.Fix, "GRANT") || strings.HasPrefix(f.Fix, "CREATE") {
			env.Exec(f.Fix)
		}
	}
	env.Run("check").WantStatus(1).WantStderr("1 failure", "the oncesink schema does not exist")
	env.Exec(env.Run("check", "--schema-sql").WantStatus(0).Stdout)
	env.Run("check").WantStatus(0).WantStdout("no partition of the table takes the row")
	env.Load()
	env.WantRows("select (select count(*) from t), count(*) from p", "2|1")
	env.Run("check").WantStatus(0)
	harness.Start(t, harness.Command{Args: []string{"check", "--schema-sql"}}).Wait().WantStatus(0).WantStdout("create schema oncesink", `TO "oncesink";`)
}

func TestCheckProposesALedgerForATablePartitionedByTime(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: `create table t(id text, at timestamptz, primary key (id, at)) partition by range (at);
		create table t0 partition of t default`})
	env.Produce(`{"id":"a","at":"2026-03-01T00:00:00Z"}`)
	env.Run("check").WantStatus(0).WantStdout("set key: [id] and unique_by: ledger")
	if out := env.Run("check", "--key", "id,at").WantStatus(0).Stdout; strings.Contains(out, "unique_by") {
		t.Errorf("a key that was named is questioned:\n%s", out)
	}
	env.Run("check", "--key", "id").WantStatus(1).WantStdout("unique_by: ledger", `CREATE INDEX ON public.t ("id");`)
	env.Exec("alter table t drop constraint t_pkey")
	env.Run("check").WantStatus(1).WantStdout("unless they include at, by which it is partitioned, set unique_by: ledger")
	env.Run("check", "--key", "id", "--set", "routes.unique_by=ledger").WantStatus(0).WantStdout(`CREATE INDEX ON public.t ("id");`)
}

func TestTopicNarrowsAPatternInCheckAndStatus(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: "create table t(id text primary key)"})
	other := env.NewTopic(1)
	env.Routes[0] = []string{"table: t", fmt.Sprintf("topic_pattern: '%s|%s'", env.Topic, other)}
	for _, command := range []string{"check", "status"} {
		env.Run(command).WantStatus(0).WantStdout(env.Topic, other)
		out := env.Run(command, "--topic", other).WantStatus(0).WantStdout(other).Stdout
		if strings.Contains(out, "topic "+env.Topic+",") || strings.Contains(out, "\n"+env.Topic+" ") {
			t.Errorf("%s shows the topic that was not chosen:\n%s", command, out)
		}
	}
}

func TestCheckShowsEveryProblemAtOnce(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{Route: []string{"dead_letter_topic: no-such-letters"}})
	down := testservers.NewProxy(t, env.Kafka.Brokers[0])
	down.Refuse()
	env.Set("redis.url", "redis://"+down.Addr)
	env.Set("schema_registry.url", "http://"+down.Addr)
	failures := map[string]int{}
	for _, f := range stdoutJSON[checkReport](t, env.Run("check", "--json").WantStatus(1)).Findings {
		if f.Level == "failure" {
			failures[f.Subject]++
		}
	}
	if got := fmt.Sprint(failures); got != "map[redis:1 route t:2 schema_registry:1]" {
		t.Errorf("failures: %s", got)
	}
}

func TestCheckNamesMissingKafkaRights(t *testing.T) {
	t.Parallel()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.EnableSASL(), kfake.EnableACLs(), kfake.SeedTopics(1, "in", "out"),
		kfake.User("PLAIN", "sink", "secret",
			kfake.ACL{Resource: kmsg.ACLResourceTypeTopic, Name: "in", Pattern: kadm.ACLPatternLiteral, Operation: kadm.OpDescribe, Allow: true},
			kfake.ACL{Resource: kmsg.ACLResourceTypeTopic, Name: "out", Pattern: kadm.ACLPatternLiteral, Operation: kadm.OpRead, Allow: true}))
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	env := harness.New(t, harness.Options{SQL: "create table t(id text primary key)", Route: []string{"outcomes: {topic: out}"}})
	env.Set("kafka.brokers", cluster.ListenAddrs())
	env.Set("kafka.sasl", map[string]string{"mechanism": "plain", "username": "sink", "password": "secret"})
	env.Run("check", "--set", "routes.topic=in").WantStatus(1).WantStdout("Read --group "+env.Group, "Read --topic in", "Write --topic out")
}
