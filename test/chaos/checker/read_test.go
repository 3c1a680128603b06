package checker

import (
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"

	"oncesink/test/testservers"
)

func TestMain(m *testing.M) { testservers.Main(m) }

func TestADoubledKeyIsFoundWithoutTheTopic(t *testing.T) {
	db, err := pgx.Connect(t.Context(), testservers.Database(t))
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close(t.Context())
	if _, err := db.Exec(t.Context(), "create table history as select unnest('{1,2,2,3}'::bigint[]) as id"); err != nil {
		t.Fatal(err)
	}
	var got []string
	err = CheckDoubles(t.Context(), db, "history", func(rule Rule, detail string) { got = append(got, string(rule)+": "+detail) })
	if err != nil || !slices.Equal(got, []string{"doubled: key 2 has 2 rows"}) {
		t.Errorf("got %q, %v", got, err)
	}
}
