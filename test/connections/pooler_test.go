//go:build kafka

package connections

import (
	"context"
	"os/exec"
	"strings"
	"testing"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// oldestPostgres is found by another of its programs, so that it is installed apart from SystemPostgres.
var oldestPostgres = testservers.Program{
	Name: "pg_ctl", Conda: "postgresql=15", Dirs: testservers.SystemPostgres.Dirs,
	Check: func(ctx context.Context, path string) bool {
		version, err := exec.CommandContext(ctx, path, "--version").Output()
		return err == nil && strings.Contains(string(version), ") 15.")
	},
}

func TestMembersShareTwoServerConnectionsOfPgBouncerOnPostgres15(t *testing.T) {
	t.Parallel()
	server := testservers.NewPostgres(t, testservers.PostgresOptions{Program: &oldestPostgres})
	const partitions = 6
	env, database := envOn(t, server, harness.Options{Partitions: partitions, Table: "orders", SQL: orders + "create table plain(id int); create index on plain(id)"})
	env.WantRows("select current_setting('server_version_num')::int / 10000", "15")
	answers := publishes(env)
	env.AddRoute(env.Topic, "plain", ledgerRoute...)
	env.Set("postgres.url", testservers.Own(t, testservers.StartPgBouncer, server).DatabaseURL(database))
	env.Set("batch.max_records", 100)

	members := []member{startMember(t, env), startMember(t, env), startMember(t, env)}
	for _, m := range members {
		m.WaitLog(assigned)
	}
	for p := range partitions {
		env.ProduceTo(env.Topic, p, append(ids(p*200+1, p*200+500), `{"id":-1,"total":-1}`)...)
	}
	env.WaitCommitted()
	const counts = "select (select count(*) from orders), (select count(*) from plain), (select count(*) from oncesink.dead_letters)"
	env.WantRows(counts, "1500|1501|6")
	env.WantRows("select count(*) between 1 and 2 from pg_stat_activity where datname = current_database() and backend_type = 'client backend' and pid <> pg_backend_pid()", "t")
	wantPublished(t, env, answers...)

	env.Exec("delete from orders where id <= 5")
	env.Run("verify").WantStatus(1)
	env.Run("replay", "--from", "earliest").WantStatus(0)
	env.WantRows(counts, "1500|1501|6")
	for _, m := range members {
		m.Stop()
		if errors := m.Lines(`"level":"error"`); len(errors) > 0 {
			t.Errorf("a member logged %q", errors)
		}
	}
}
