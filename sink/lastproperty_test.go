package sink_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"oncesink/sink"
	"oncesink/sink/internal/slice"
)

// changes encodes records for a route with keep: last.
func (f *fixture) changes(table *planned, records ...*kgo.Record) *sink.Batch {
	f.t.Helper()
	b := &sink.Batch{Stream: stream}
	encoder := table.plan.NewEncoder()
	for _, record := range records {
		r, err := encoder.Append(f.t.Context(), nil, record)
		f.check(err)
		b.Changes = append(b.Changes, sink.Change{Effect: encoder.Effect(), Record: record, Row: r})
	}
	b.Sort(table.plan.KeyColumns)
	return b
}

// keyed returns a record of partition 0. An empty value makes it a tombstone.
func keyed(offset int, key, value string) *kgo.Record {
	r := &kgo.Record{Topic: stream.Topic, Offset: int64(offset), Timestamp: time.Unix(int64(offset), 0), Key: []byte(key)}
	if value != "" {
		r.Value = []byte(value)
	}
	return r
}

func (e modelEvent) record() *kgo.Record {
	r := keyed(e.Offset, e.Key, e.value())
	r.Partition, r.Timestamp = int32(e.Partition), time.Unix(int64(e.Second), 0)
	return r
}

// cut is a batch of events, and what Redis says about them.
type cut struct {
	Events []modelEvent
	markedBatch
}

// changeStream is the same events, cut in two ways.
type changeStream struct {
	Events       []modelEvent
	Live, Replay []cut
}

func drawFields(t *rapid.T, refusals bool) map[string]string {
	fields := map[string]string{}
	draw := func(name string, values ...string) {
		if value := rapid.SampledFrom(values).Draw(t, name); value != "" {
			fields[name] = value
		}
	}
	draw("email", ``, `"x"`, `"y"`, `"z"`, `null`)
	if refusals {
		draw("name", `"Ann"`, `"Bob"`, `"Cy"`, ``)
		draw("n", ``, `-1`, `1`, `2`, `null`)
	} else {
		draw("name", `"Ann"`, `"Bob"`, `"Cy"`)
		draw("n", ``, `1`, `2`, `null`)
	}
	return fields
}

func drawCuts(t *rapid.T, events []modelEvent) (cuts []cut) {
	for len(events) > 0 {
		n := min(rapid.SampledFrom([]int{5, 3, 8, 1, 2, 30}).Draw(t, "size"), len(events))
		for i := 1; i < n; i++ {
			// No batch has a record twice.
			if slices.ContainsFunc(events[:i], func(e modelEvent) bool { return e.place == events[i].place }) {
				n = i
			}
		}
		c := cut{Events: events[:n]}
		switch rapid.SampledFrom([]string{"right", "absent", "wrong"}).Draw(t, "marks") {
		case "wrong":
			c.Wrong = rapid.Uint8().Draw(t, "wrong")
		case "absent":
			c.NoMarks = true
		}
		cuts, events = append(cuts, c), events[n:]
	}
	return cuts
}

var changeStreams = rapid.Custom(func(t *rapid.T) (s changeStream) {
	keys := []string{"a", "b", "c", "d"}[:rapid.IntRange(1, 4).Draw(t, "keys")]
	partitions, refusals := rapid.IntRange(1, 3).Draw(t, "partitions"), rapid.IntRange(0, 2).Draw(t, "refusals") < 2
	for i := range 30 - rapid.IntRange(0, 28).Draw(t, "fewer") {
		if i > 0 && rapid.IntRange(0, 9).Draw(t, "repeat") == 5 {
			s.Events = append(s.Events, rapid.SampledFrom(s.Events).Draw(t, "redelivered"))
			continue
		}
		// Versions and clocks rise, but not steadily. No two partitions share a second.
		partition := rapid.IntRange(0, partitions-1).Draw(t, "partition")
		s.Events = append(s.Events, modelEvent{
			Kind:    rapid.SampledFrom([]eventKind{upsert, upsert, tombstone, upsert, upsert, deleteWhen}).Draw(t, "kind"),
			Key:     rapid.SampledFrom(keys).Draw(t, "key"),
			Version: 1 + i/3 + rapid.IntRange(0, 4).Draw(t, "version"),
			Fields:  drawFields(t, refusals),
			place:   place{Partition: partition, Offset: i, Second: 3*(i/2+rapid.IntRange(0, 4).Draw(t, "skew")) + partition},
		})
	}
	s.Live, s.Replay = drawCuts(t, s.Events), drawCuts(t, s.Events)
	return s
})

// writing encodes the cuts, and returns a function that writes them through a writer of their own.
func (f *fixture) writing(table *planned, cuts []cut) func(written func(cut, sink.Result) error) error {
	writer, marked := f.db.NewWriter(table.Table, table.plan.Layout()), map[string]bool{}
	batches := slice.Map(cuts, func(c cut) *sink.Batch { return f.changes(table, slice.Map(c.Events, modelEvent.record)...) })
	return func(written func(cut, sink.Result) error) error {
		for i, b := range batches {
			result, err := writer.Write(f.t.Context(), b, cuts[i].marksFor(b, marked))
			if err == nil {
				err = written(cuts[i], result)
			}
			if err != nil {
				return fmt.Errorf("batch %d: %w", i, err)
			}
		}
		return nil
	}
}

func TestKeepLastGivesTheTableOfOneChangeAtATime(t *testing.T) {
	for name, rules := range map[string]modelRules{
		"plain":                {},
		"version":              {versioned: true},
		"soft":                 {soft: true},
		"reset, unique":        {reset: true, uniqueEmail: true},
		"version, soft":        {versioned: true, soft: true},
		"version, unique":      {versioned: true, uniqueEmail: true},
		"version, soft, reset": {versioned: true, soft: true, reset: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, "create table t"+modelColumns)
			if rules.uniqueEmail {
				f.exec("create unique index on t (email)")
			}
			table, fastWrites, replays := f.table(rules.route()), 0, 0
			const emptySQL = "delete from t; delete from oncesink.deleted_keys; delete from oncesink.dead_letters"
			fixedAndFresh(t, changeStreams, 8, func(s changeStream) error {
				m := model{rules, map[string]modelKey{}}
				sameTable := func(when string) error {
					if got, want := f.text(modelRowsSQL), m.rows(); got != want {
						return fmt.Errorf("%s:\ngot  %s\nwant %s", when, got, want)
					}
					return nil
				}
				f.exec(emptySQL)
				err := f.writing(table, s.Live)(func(c cut, result sink.Result) error {
					if result.Fast {
						fastWrites++
					}
					return errors.Join(m.follow(c.Events, result.Statuses), sameTable("by itself"))
				})
				if err != nil || !rules.replayIsNeutral(s.Events) {
					return err
				}

				replays++
				f.exec(emptySQL)
				live, replay, replayed := f.writing(table, s.Live), f.writing(table, s.Replay), make(chan error)
				unchecked := func(cut, sink.Result) error { return nil }
				go func() { replayed <- replay(unchecked) }()
				return errors.Join(live(unchecked), <-replayed, sameTable("beside a replay"))
			})
			if fastWrites == 0 || replays == 0 {
				t.Errorf("%d batches took the fast write, and %d streams had a replay", fastWrites, replays)
			}
		})
	}
}
