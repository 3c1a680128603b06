package sink_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"oncesink/sink"
)

// The model applies the rules of keep: last to one change at a time, on this table. It shares no code with the writer.
const modelColumns = `(id text primary key, ver int, name text not null, n int check (n >= 0) default 7, email text,
	gone boolean not null default false, _oncesink bytea)`

type eventKind string

const (
	upsert    eventKind = "upsert"
	tombstone eventKind = "tombstone"
	// deleteWhen is the only delete that brings a version.
	deleteWhen eventKind = "delete_when"
)

// modelEvent is a record. Its fields are JSON values.
type modelEvent struct {
	Kind    eventKind
	Key     string
	Version int
	Fields  map[string]string
	place
}

type place struct{ Partition, Offset, Second int }

func (p place) after(other place) bool {
	if p.Partition == other.Partition {
		return p.Offset > other.Offset
	}
	return p.Second > other.Second
}

func (e modelEvent) value() string {
	if e.Kind == tombstone {
		return ""
	}
	value := fmt.Sprintf(`{"ver":%d,"remove":%t`, e.Version, e.Kind == deleteWhen)
	for _, name := range slices.Sorted(maps.Keys(e.Fields)) {
		value += fmt.Sprintf(",%q:%s", name, e.Fields[name])
	}
	return value + "}"
}

// modelKey is all that is known of a key. Values is nil where it has no row.
type modelKey struct {
	values map[string]string
	place
	version int
	// afterBareDelete is set where the last change was a delete without a version.
	afterBareDelete bool
}

type modelRules struct{ versioned, soft, reset, uniqueEmail bool }

func (r modelRules) route() string {
	route := `table: t, keep: last, key: [id], columns: {id: key}, delete_when: value.remove`
	if r.versioned {
		route += ", version: [ver]"
	}
	if r.soft {
		route += ", soft_delete: gone"
	}
	if r.reset {
		route += ", absent: reset"
	}
	return route
}

type model struct {
	modelRules
	keys map[string]modelKey
}

func (m *model) isNewer(e modelEvent, k modelKey) bool {
	switch {
	case !m.versioned || e.Kind == tombstone:
		return e.after(k.place)
	case k.afterBareDelete:
		return e.after(k.place) && e.Version > k.version
	case e.Version == k.version:
		return e.after(k.place)
	}
	return e.Version > k.version
}

// judge returns what an event would do, and its key's next state. It leaves the second unique index to clashes.
func (m *model) judge(e modelEvent) (sink.Status, modelKey) {
	k, known := m.keys[e.Key]
	switch {
	case known && e.Partition == k.Partition && e.Offset == k.Offset:
		return sink.Duplicate, k
	case known && !m.isNewer(e, k):
		return sink.Stale, k
	}
	next := modelKey{place: e.place, version: e.Version, afterBareDelete: e.Kind == tombstone || e.Kind == deleteWhen && !m.versioned}
	next.Second = max(e.Second, k.Second)
	if e.Kind == tombstone {
		next.version = k.version
	}
	switch {
	case e.Kind != upsert && k.values == nil:
		return sink.Duplicate, next
	case e.Kind != upsert && !m.soft:
		return sink.Deleted, next
	case e.Kind != upsert:
		next.values = maps.Clone(k.values)
		next.values["gone"] = "true"
		if m.versioned {
			next.values["ver"] = fmt.Sprint(next.version)
		}
		if k.afterBareDelete {
			return sink.Duplicate, next
		}
		return sink.Deleted, next
	}
	next.values = maps.Clone(k.values)
	if k.values == nil || m.reset {
		next.values = map[string]string{"name": "null", "n": "7", "email": "null"}
	}
	maps.Copy(next.values, e.Fields)
	next.values["ver"], next.values["gone"] = fmt.Sprint(e.Version), "false"
	switch {
	case next.values["name"] == "null" || next.values["n"] == "-1":
		return sink.Rejected, k
	case k.values == nil:
		return sink.Inserted, next
	}
	return sink.Updated, next
}

// clashes reports whether the second unique index would refuse a key's next state.
func (m *model) clashes(key string, next modelKey) bool {
	email := cmp.Or(next.values["email"], "null")
	for other, k := range m.keys {
		if m.uniqueEmail && other != key && email != "null" && k.values["email"] == email {
			return true
		}
	}
	return false
}

func (m *model) apply(e modelEvent) {
	if status, next := m.judge(e); status != sink.Rejected {
		m.keys[e.Key] = next
	}
}

// follow applies a batch, and checks the writer's statuses. A fold has two liberties. It may drop a bad change unchecked,
// which must leave no trace in the table. And it may take a change whose unique value is set free later in the batch.
func (m *model) follow(events []modelEvent, statuses []sink.Status) error {
	unchecked := map[string]bool{}
	for i, e := range events {
		want, next := m.judge(e)
		got := statuses[i]
		switch {
		case got == sink.Rejected && (want == sink.Inserted || want == sink.Updated) && m.clashes(e.Key, next):
			continue
		case got == want:
		case want == sink.Rejected && (got == sink.Inserted || got == sink.Updated):
			unchecked[e.Key] = true
		case !unchecked[e.Key] || got == sink.Rejected || got == sink.Stale:
			return fmt.Errorf("%+v has the status %d, want %d", e, got, want)
		}
		m.apply(e)
	}
	return nil
}

// replayIsNeutral reports whether the events give one table however a replay of them is interleaved.
// They do not where a refused change could pass later, or a version that lost to a tombstone meets the key's next row.
func (r modelRules) replayIsNeutral(events []modelEvent) bool {
	m := model{r, map[string]modelKey{}}
	for i, e := range events {
		if _, next := m.judge(e); m.clashes(e.Key, next) {
			return false
		}
		m.apply(e)
		for _, earlier := range events[:i] {
			status, next := m.judge(earlier)
			if earlier.Kind != tombstone && status != sink.Rejected && fmt.Sprint(next) != fmt.Sprint(m.keys[earlier.Key]) {
				return false
			}
		}
	}
	return true
}

const modelRowsSQL = `select string_agg(json_build_array(id, ver, name, n, email, gone)::text, ' ' order by id) from t`

func (m *model) rows() string {
	var rows []string
	for _, key := range slices.Sorted(maps.Keys(m.keys)) {
		if v := m.keys[key].values; v != nil {
			rows = append(rows, fmt.Sprintf("[%q, %s, %s, %s, %s, %s]", key, v["ver"], v["name"], v["n"], v["email"], v["gone"]))
		}
	}
	return strings.Join(rows, " ")
}
