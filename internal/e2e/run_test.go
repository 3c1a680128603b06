package e2e

import (
	"testing"

	"oncesink/internal/e2e/harness"
)

func TestRunLoadsOneRowPerKey(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: "create table t(id text primary key, v int)"})
	env.Produce(`{"id":"a","v":1}`, `{"id":"a","v":2}`, `{"id":"b"}`)
	env.Load()
	env.WantRows("select * from t order by id", "a|1", "b|NULL")
	if got := env.Committed(env.Topic, 0); got != 3 {
		t.Errorf("committed %d, want 3", got)
	}
}
