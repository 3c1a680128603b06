package e2e

import (
	"fmt"
	"strings"
	"testing"

	"oncesink/test/harness"
)

const repairTable = "create table t(id int primary key, v int constraint positive check (v >= 0))"

// repairRecords returns records with the ids from first up to, and without, end.
func repairRecords(first, end int) (values []string) {
	for id := first; id < end; id++ {
		values = append(values, fmt.Sprintf(`{"id":%d,"v":%[1]d}`, id))
	}
	return values
}

// repairLoaded returns an Env whose table has loaded the ids below n.
func repairLoaded(t *testing.T, n int) *harness.Env {
	t.Helper()
	env := harness.New(t, harness.Options{SQL: repairTable, Route: []string{"name: main"}})
	env.Produce(repairRecords(0, n)...)
	env.Load()
	return env
}

// repairCounts is the JSON of a replay or a retry.
type repairCounts struct {
	Restored          int
	AlreadyThere      int `json:"already_there"`
	Rejected, Skipped int
}

func wantRepaired(t *testing.T, result harness.Result, want repairCounts) {
	t.Helper()
	if got := stdoutJSON[repairCounts](t, result.WantStatus(0)); got != want {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

// wantRejectedAgain checks a retry that leaves letters behind.
func wantRejectedAgain(t *testing.T, result harness.Result, want repairCounts) {
	t.Helper()
	if got := stdoutJSON[repairCounts](t, result.WantStatus(1).WantStderr("rejected again")); got != want {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func TestRepairCommandsRefuseWhatTheyCannotBeSureOf(t *testing.T) {
	t.Parallel()
	env := repairLoaded(t, 3)
	for args, message := range map[string]string{
		"replay":                             "say where to start",
		"replay --from=":                     "write a time as",
		"replay --from 03/01/2026":           "either way round",
		"replay --from 1767225600":           "a number is an offset",
		"replay --from 0 --to 20260301":      "a number is an offset",
		"replay --from 2 --to 2":             "the range is empty",
		"verify --from 1h --to 2h":           "the range is empty",
		"verify --route other":               "the routes are main",
		"verify --topic other":               `no chosen route reads "other"`,
		"verify --partition 1":               "there is no partition 1",
		"verify --ignore other":              `no chosen route fills a column "other"`,
		"verify --max-lag soon":              "write a duration",
		"replay --from 0 --route=":           "--route is empty",
		"replay --from 0 --fill=":            "--fill is empty",
		"verify --rate -1":                   "--rate",
		"dead-letters purge --yes --reason=": "--reason is empty",
		"dead-letters list --since 09:30":    "write the date",
	} {
		env.Run(strings.Fields(args)...).WantStatus(2).WantStderr(message)
	}
}

func TestShellCompletesRouteNames(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{Route: []string{"name: main"}})
	for _, command := range []string{"replay", "verify", "dead-letters retry"} {
		args := append(strings.Fields("__complete "+command), "-c", env.ConfigFile(), "--route", "")
		harness.Start(t, harness.Command{Args: args}).Wait().WantStatus(0).WantStdout("main\tt\n")
	}
}
