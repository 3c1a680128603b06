package e2e

import (
	"testing"

	"oncesink/test/harness"
)

func TestABatchThatOutlastsATimeLimitIsWrittenInSmallerOnes(t *testing.T) {
	t.Parallel()
	// Only a statement of many rows is slow, so the test does not hang on the machine's speed.
	const slowTable = numberedTable + `;
		create function slow() returns trigger language plpgsql as $$
			begin perform pg_sleep(600) where (select count(*) from added) > 100; return null; end $$;
		create trigger slow after insert on t referencing new table as added for each statement execute function slow()`
	for name, limit := range map[string]func(*harness.Env){
		"ours":         func(env *harness.Env) { env.Set("postgres.timeout", "3s") },
		"the server's": func(env *harness.Env) { env.Environ = []string{"PGOPTIONS=-c statement_timeout=3s"} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := harness.New(t, harness.Options{SQL: slowTable})
			limit(env)
			env.Produce(numberedRecords(0, 150)...)
			env.Load()
			wantNumberedRows(t, env, 150)
		})
	}
}
