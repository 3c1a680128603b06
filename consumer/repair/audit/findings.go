package audit

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/zeebo/xxh3"

	"oncesink/internal/mapping"
	"oncesink/internal/row"
)

// Finding is a record that is not simply stored.
type Finding struct {
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	Offset    int64     `json:"offset"`
	Timestamp time.Time `json:"timestamp"`
	// Key has each key column's value as Postgres reads it from text.
	Key map[string]string `json:"key,omitempty"`
	// Columns are those in which the stored row differs.
	Columns []string `json:"columns,omitempty"`
	// ID is that of the record's dead letter.
	ID     int64  `json:"id,omitempty"`
	Reason string `json:"reason,omitempty"`
}

func findingAt(record *kgo.Record) Finding {
	return Finding{Topic: record.Topic, Partition: record.Partition, Offset: record.Offset, Timestamp: record.Timestamp.UTC()}
}

func compareFindings(a, b Finding) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset))
}

// Findings counts all records of a kind, and lists the first by topic, partition and offset.
type Findings struct {
	Count  int64     `json:"count"`
	Listed []Finding `json:"listed"`

	limit int
	// cutoff is the last of the list, once that is full.
	cutoff *Finding
}

func newFindings(limit int) Findings { return Findings{Listed: []Finding{}, limit: limit} }

// add counts a record. If the record may be listed, add returns its finding to be filled in at once.
func (f *Findings) add(record *kgo.Record) *Finding {
	f.Count++
	if len(f.Listed)/2 >= f.limit && f.limit > 0 {
		f.trim()
	}
	finding := findingAt(record)
	if f.cutoff != nil && compareFindings(finding, *f.cutoff) > 0 {
		return nil
	}
	f.Listed = append(f.Listed, finding)
	return &f.Listed[len(f.Listed)-1]
}

func (f *Findings) trim() {
	slices.SortFunc(f.Listed, compareFindings)
	if f.limit > 0 && len(f.Listed) >= f.limit {
		f.Listed = f.Listed[:f.limit]
		f.cutoff = new(f.Listed[f.limit-1])
	}
}

func keyOf(plan *mapping.Plan, r row.Row) map[string]string {
	key := map[string]string{}
	for i := range plan.KeyColumns {
		var cell row.Cell
		if cell, r = r.Next(); !cell.IsNull() && !cell.IsDefault() { // a truncate has no key
			key[plan.Columns[i].Name] = string(plan.Columns[i].AppendText(nil, cell.Value()))
		}
	}
	return key
}

// rememberedKeys bounds the missing keys that an audit tells apart, to about 20 MB.
const rememberedKeys = 900_000

// keySet remembers keys by their digests, for as long as it has room.
type keySet struct {
	digests map[uint64]struct{}
	room    int
}

// add reports whether the key is new to the set, and whether the set has it now.
func (s *keySet) add(key []byte) (added, remembered bool) {
	digest := xxh3.Hash(key)
	if _, known := s.digests[digest]; known {
		return false, true
	}
	if len(s.digests) >= s.room {
		return true, false
	}
	if s.digests == nil {
		s.digests = map[uint64]struct{}{}
	}
	s.digests[digest] = struct{}{}
	return true, true
}
