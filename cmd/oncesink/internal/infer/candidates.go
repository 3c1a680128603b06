package infer

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"oncesink/internal/mapping"
)

const (
	// maxKeyBytes leaves room for two parts in an index row.
	maxKeyBytes = 1000
	// maxParts bounds the columns that are tried in pairs.
	maxParts = 12
	// retryShare is the most of a sample that may be retries with a new time.
	retryShare = 0.25
)

// idWords end the name of an id.
var idWords = []string{"id", "uuid", "guid", "ulid", "uid", "key"}

// Candidate is how a list of columns fares as the key of the sample.
type Candidate struct {
	Columns  []string `json:"columns"`
	Distinct int      `json:"distinct"`
	// Identical counts the repeats that equal their key's first record, and Different those that do not.
	Identical int      `json:"identical_repeats"`
	Different int      `json:"different_repeats"`
	DiffersIn []string `json:"differs_in"`

	// rank is how strongly the names suggest a key, and why says how.
	rank int
	why  string
	// onlyTimes is set where the different repeats differ in nothing but times.
	onlyTimes bool
}

// part is a column that has a usable value in every record.
type part struct {
	*Column
	cells map[int]string
	rank  int
	why   string
}

// candidates returns what is worth considering, the likeliest first.
func (s *study) candidates() []Candidate {
	var parts []part
	for i := range s.Proposal.Columns {
		if p, ok := s.part(&s.Proposal.Columns[i]); ok {
			parts = append(parts, p)
		}
	}
	slices.SortStableFunc(parts, func(a, b part) int { return cmp.Compare(b.rank, a.rank) })
	candidates := s.kafkaKeyFields(parts)
	for _, p := range parts {
		if p.rank > 0 {
			candidates = append(candidates, s.weigh(p.rank, p.why, p))
		}
	}
	if key := s.kafkaKeyColumn(); s.Table == nil && len(s.usable) > 0 && !slices.ContainsFunc(parts, s.isKafkaKey) {
		if p, ok := s.part(&key); ok {
			candidates = append(candidates, s.weigh(1, "It is the Kafka key.", p))
		}
	}
	// A pair is an id and what tells that id's records apart: another id, a version or a time.
	parts = slices.DeleteFunc(parts, func(p part) bool {
		return p.rank == 0 && !isTime(p.Column) && !hasWord(p.Name, "version", "seq", "sequence", "revision", "line", "index", "type", "status")
	})
	parts = parts[:min(len(parts), maxParts)]
	var pairs []Candidate
	for i, first := range parts {
		for _, second := range parts[i+1:] {
			if first.rank > 0 {
				// Two ids, or an id and a version, are a steadier key than one with a time, which a retry may change.
				rank := 0
				if isTime(second.Column) {
					rank = -1
				}
				pairs = append(pairs, s.weigh(rank, "No one column tells the records apart, and these two do.", first, second))
			}
		}
	}
	candidates = append(candidates, pairs...)
	slices.SortStableFunc(candidates, func(a, b Candidate) int { return cmp.Compare(b.rank, a.rank) })
	return candidates
}

func isTime(c *Column) bool {
	return slices.Contains([]uint32{pgtype.TimestamptzOID, pgtype.TimestampOID, pgtype.DateOID}, c.described.Type.OID)
}

func (s *study) part(c *Column) (part, bool) {
	f, t := c.field, c.described.Type
	if f == nil || len(f.values) < len(s.usable) || t.Kind == mapping.Array ||
		slices.Contains([]string{"json", "jsonb", "bool", "float4", "float8"}, t.Name) ||
		f.count(func(v []byte) bool { return len(v) > maxKeyBytes }) > 0 {
		return part{}, false
	}
	cells, ok := s.try(f, mapping.Column{Type: t, Key: true}, c.entry)
	p := part{Column: c, cells: cells}
	p.rank, p.why = s.rank(p)
	return p, ok
}

func (s *study) isKafkaKey(p part) bool {
	return len(s.usable) > 0 && maps.EqualFunc(p.field.values, s.kafkaKey.values, func(a, b []byte) bool {
		return bytes.Equal(bytes.Trim(a, `"`), bytes.Trim(b, `"`))
	})
}

// rank judges a column by its name. That its values differ is not enough: so may a sample's prices.
func (s *study) rank(p part) (int, string) {
	last := lastWord(p.Name)
	isID := slices.Contains(idWords, last)
	subject := lastWord(strings.TrimSuffix(p.Name, last))
	switch {
	case isID && slices.Contains([]string{"event", "message", "msg", "idempotency", "dedup", "dedupe", "record"}, subject):
		return 7, "Its name says that it identifies the record."
	case isID && subject == "":
		return 6, "Its name says that it identifies the record."
	case isID && (hasWord(s.Route.Topic, subject, subject+"s", subject+"es") || hasWord(s.Route.Table, subject, subject+"s", subject+"es")):
		return 5, "Its name says that it identifies what the topic is about."
	case s.isKafkaKey(p):
		return 4, "It equals the Kafka key."
	case isID:
		return 3, "Its name says that it is an id, though perhaps that of something else than the record."
	case p.described.Type.OID == pgtype.UUIDOID:
		return 2, "It is a UUID."
	case slices.Contains([]string{"number", "no", "ref", "reference", "code", "sku", "serial", "hash", "email"}, last):
		return 1, "Its name says that it may identify something."
	}
	return 0, ""
}

// kafkaKeyFields returns the columns that a structured Kafka key names, if every record has the same.
func (s *study) kafkaKeyFields(parts []part) []Candidate {
	for names, count := range s.keyFields {
		var named []part
		for name := range strings.SplitSeq(names, "\x00") {
			i := slices.IndexFunc(parts, func(p part) bool { return p.field.parent == s.root && p.field.name == name })
			if i < 0 || count < len(s.usable) {
				return nil
			}
			named = append(named, parts[i])
		}
		return []Candidate{s.weigh(6, "The Kafka key is made of these fields.", named...)}
	}
	return nil
}

// weigh groups the sample by the parts, and compares each repeat with its key's first record.
func (s *study) weigh(rank int, why string, parts ...part) Candidate {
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

// best takes the likeliest candidate that would drop no information. A record's
// own id may have a few repeats with a new time, since that is what retries look like.
func (s *study) best(candidates []Candidate) (Candidate, bool) {
	for _, c := range candidates {
		if c.Different == 0 || c.rank >= 5 && c.onlyTimes && float64(c.Different) <= retryShare*float64(len(s.usable)) {
			return c, true
		}
	}
	return Candidate{}, false
}
