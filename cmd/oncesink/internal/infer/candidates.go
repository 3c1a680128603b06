package infer

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"oncesink/internal/row"
)

const (
	// maxKeyBytes leaves room for two parts in an index row.
	maxKeyBytes = 1000
	// maxParts bounds the columns that are tried in pairs.
	maxParts = 12
	// retryShare is the most of a sample that may be retries with a new time.
	retryShare = 0.25
)

// Candidate is how a list of columns fares as the key of the sample.
type Candidate struct {
	Columns  []string `json:"columns"`
	Distinct int      `json:"distinct"`
	// Identical counts the repeats that equal their key's first record, and Different those that do not.
	Identical int      `json:"identical_repeats"`
	Different int      `json:"different_repeats"`
	DiffersIn []string `json:"differs_in"`

	rank rank
	why  string
	// binding is that of the declaration, if the candidate is one.
	binding bool
	// onlyTimes is set where the different repeats differ in nothing but times.
	onlyTimes bool
}

// part is a column that has a usable value in every record.
type part struct {
	*Column
	cells map[int]string
	rank  rank
	why   string
}

// candidates returns what is worth considering, the likeliest first.
func (s *study) candidates() []Candidate {
	var parts []part
	for _, c := range s.keyable() {
		if p, ok := s.part(c); ok {
			parts = append(parts, p)
		}
	}
	var candidates []Candidate
	for _, declared := range s.declarations() {
		if named := partsOf(parts, declared.fields); named != nil {
			c := s.weigh(rankDeclared, declared.why, named...)
			c.binding = declared.binding
			candidates = append(candidates, c)
		}
	}
	if named := partsOf(parts, s.kafkaKeyFields()); named != nil && len(s.keyFields.fields) > 0 {
		rank := rankKafkaKeyFields
		if !slices.ContainsFunc(named, func(p part) bool { return p.rank != rankActor }) {
			rank = rankActor
		}
		candidates = append(candidates, s.weigh(rank, "The Kafka key is made of these fields.", named...))
	}

	repeatsKafkaKey := slices.ContainsFunc(parts, func(p part) bool { return p.field != s.kafkaKey && sameValues(p.field, s.kafkaKey) })
	parts = slices.DeleteFunc(parts, func(p part) bool {
		// Most ids in headers are those of traces and requests, which a retry changes.
		return p.field.parent == s.headers && p.rank < rankID || p.field.parent == s.keyFields ||
			p.field == s.kafkaKey && (repeatsKafkaKey || len(s.keyFields.fields) > 0)
	})
	slices.SortStableFunc(parts, func(a, b part) int { return cmp.Compare(b.rank, a.rank) })
	for _, p := range parts {
		if p.rank > rankNone {
			candidates = append(candidates, s.weigh(p.rank, p.why, p))
		}
	}
	candidates = append(candidates, s.pairs(parts, candidates)...)
	slices.SortStableFunc(candidates, func(a, b Candidate) int { return cmp.Compare(b.rank, a.rank) })
	return candidates
}

// partsOf returns the part of each field, or nil if one has none.
func partsOf(parts []part, fields []*field) []part {
	var named []part
	for _, f := range fields {
		i := slices.IndexFunc(parts, func(p part) bool { return p.field == f })
		if i < 0 {
			return nil
		}
		named = append(named, parts[i])
	}
	return named
}

// pairs joins each id that the sample refutes with what may tell its records apart: another id, a version or a time.
func (s *study) pairs(parts []part, singles []Candidate) []Candidate {
	parts = slices.DeleteFunc(slices.Clone(parts), func(p part) bool {
		tellsApart := isTime(p.Column) || hasWord(p.Name, versionWords...) || hasWord(p.Name, "line", "index", "type", "status")
		return p.rank == rankNone && !tellsApart
	})
	parts = parts[:min(len(parts), maxParts)]
	var pairs []Candidate
	for i, first := range parts {
		if !slices.ContainsFunc(singles, func(c Candidate) bool { return slices.Equal(c.Columns, []string{first.Name}) && c.refuted() }) {
			continue
		}
		for _, second := range parts[i+1:] {
			rank := rankPair
			switch {
			case isTime(second.Column):
				rank = rankTimedPair
			case second.rank == rankActor:
				rank = rankActor
			case first.rank >= rankTopicID && hasWord(second.Name, versionWords...):
				rank = rankVersioned
			}
			pairs = append(pairs, s.weigh(rank, "No one column tells the records apart, and these two do.", first, second))
		}
	}
	return pairs
}

func isTime(c *Column) bool {
	return slices.Contains([]uint32{pgtype.TimestamptzOID, pgtype.TimestampOID, pgtype.DateOID}, c.described.Type.OID)
}

func (s *study) part(c *Column) (part, bool) {
	f, t := c.field, c.described.Type
	if f == nil || len(f.values) < len(s.usable) || t.Kind == row.Array ||
		slices.Contains([]string{"json", "jsonb", "bool", "float4", "float8"}, t.Name) ||
		f.count(func(v []byte) bool { return len(v) > maxKeyBytes || string(v) == "" && f.parent == s.headers }) > 0 {
		return part{}, false
	}
	cells, ok := s.try(f, row.Column{Type: t, Key: true}, c.entry)
	p := part{Column: c, cells: cells}
	p.rank, p.why = s.rankColumn(c)
	return p, ok
}

// weigh groups the sample by the parts, and compares each repeat with its key's first record.
func (s *study) weigh(rank rank, why string, parts ...part) Candidate {
	c := Candidate{rank: rank, why: why, DiffersIn: []string{}, onlyTimes: true}
	for _, p := range parts {
		c.Columns = append(c.Columns, p.Name)
	}
	firsts := map[string]int{}
	for _, at := range s.usable {
		key := ""
		for _, p := range parts {
			key += p.cells[at]
		}
		first, repeated := firsts[key]
		if !repeated {
			firsts[key] = at
			continue
		}
		differs := false
		for i := range s.Proposal.Columns {
			other := &s.Proposal.Columns[i]
			if other.field == nil || slices.Contains(c.Columns, other.Name) || bytes.Equal(other.field.values[at], other.field.values[first]) {
				continue
			}
			differs, c.onlyTimes = true, c.onlyTimes && (isTime(other) || hasWord(other.Name, "attempt", "attempts", "retry", "retries"))
			if len(c.DiffersIn) < 5 && !slices.Contains(c.DiffersIn, other.Name) {
				c.DiffersIn = append(c.DiffersIn, other.Name)
			}
		}
		if differs {
			c.Different++
		} else {
			c.Identical++
		}
	}
	c.Distinct = len(firsts)
	return c
}

// best takes the likeliest candidate that the sample supports. Where producers
// declare an identity, no guess stands in for it: order_id does not identify an event about an order.
func (s *study) best(candidates []Candidate) (Candidate, bool) {
	if s.changes.captured && slices.ContainsFunc(s.Proposal.Columns, storesOperation) {
		return Candidate{}, false // a log has many changes to one row
	}
	onlyDeclared := s.changes.captured || len(s.declarations()) > 0
	for _, c := range candidates {
		if c.supported() && (c.rank == rankDeclared || !onlyDeclared) {
			return c, true
		}
	}
	return Candidate{}, false
}
