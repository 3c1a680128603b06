package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/test/harness"
)

func leftOutEnv(t *testing.T, records int) *harness.Env {
	env := harness.New(t, harness.Options{
		SQL: "create type size as (w int); create table t(id int primary key, city text, zip text, kind text, meta jsonb, tag text, box size)",
		Route: []string{
			"columns: {city: value.address.city, zip: value.address.postcode, kind: header.event-typ, tag: value.meta.tag}",
		},
	})
	var all []*kgo.Record
	for id := range records {
		all = append(all, &kgo.Record{
			Value: fmt.Appendf(nil, `{"id":%d,"address":{"city":"Oslo","post_code2":"0150"},"meta":{"tag":"a","kept":1},`+
				`"box":{"w":1,"h":2},"odd\u001b[2J":1}`, id),
			Headers: []kgo.RecordHeader{{Key: "trace"}, {Key: "Event-Type", Value: []byte("push")}},
		})
	}
	env.ProduceRecords(all...)
	return env
}

func TestEveryCommandSaysWhatIsLeftOut(t *testing.T) {
	t.Parallel()
	env := leftOutEnv(t, 3)
	for _, command := range []string{"check", "status"} {
		result := env.Run(command).WantStatus(0)
		text := strings.Join(strings.Fields(result.Stdout), " ")
		for _, want := range []string{
			"column zip: value.address.postcode was found in 0 of 3 records; the nearest name is value.address.post_code2",
			"column kind: header.event-typ was found in 0 of 3 records; the nearest name is header.Event-Type",
			": (other fields), address.post_code2, box.h",
		} {
			if !strings.Contains(text, want) {
				t.Errorf("%s does not say %q:\n%s", command, want, result.Stdout)
			}
		}
		if strings.Contains(text, "column city") || strings.Contains(text, "meta.kept") || strings.Contains(text, "\x1b") {
			t.Errorf("%s reports what is stored, or prints a control character:\n%s", command, result.Stdout)
		}
	}
	env.Run("status", "--json").WantStdout(`"source": "header.event-typ"`, `"address.post_code2"`)

	log := env.Load().Stderr
	for part, want := range map[string]int{"no record has had": 2, "header.Event-Type": 1, "a field fills no column": 3, "box.h": 1} {
		if got := strings.Count(log, part); got != want {
			t.Errorf("the log says %q %d times, want %d:\n%s", part, got, want, log)
		}
	}
}

func TestARunningMemberWarnsOnceOfASourceThatNeverMatches(t *testing.T) {
	t.Parallel()
	member := leftOutEnv(t, 1000).Start()
	member.WaitLog("warn", "value.address.postcode")
	member.Stop()
	if lines := member.Lines("value.address.postcode"); len(lines) != 1 {
		t.Errorf("got %q, want one warning", lines)
	}
}
