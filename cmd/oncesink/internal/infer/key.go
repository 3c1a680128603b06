package infer

import (
	"fmt"
	"slices"
	"strings"

	"oncesink/config"
	"oncesink/internal/mapping"
	"oncesink/internal/ui"
	"oncesink/sink"
)

// Key is a business key, and the evidence about it.
type Key struct {
	Columns []string `json:"columns"`
	Reasons []string `json:"reasons"`
	// Others are the candidates that were passed over.
	Others []Candidate `json:"other_candidates"`
}

func (s *study) chooseKey() error {
	s.Proposal.Key = Key{Reasons: []string{}, Others: []Candidate{}}
	candidates := s.candidates()
	chosen, found := s.best(candidates)
	var err error
	switch {
	case len(s.Route.Key) > 0:
		chosen, err = s.givenKey()
	case s.Table != nil && len(s.Table.Keys) > 0:
		chosen = s.indexedKey(chosen)
	case !found && s.Table != nil:
		err = fmt.Errorf("table %s has no unique index, and no columns tell the sample's records apart; name the key with --key", s.Table.Name)
	case !found:
		chosen = s.coordinates()
	}
	if err != nil {
		return err
	}
	if slices.Equal(chosen.Columns, []string{s.kafkaKeyName()}) && s.column(chosen.Columns[0]) == nil {
		s.Proposal.Columns = slices.Insert(s.Proposal.Columns, 0, s.kafkaKeyColumn())
	}
	s.Proposal.Key.Columns, s.Route.Key = chosen.Columns, chosen.Columns
	s.explain(chosen)
	for _, other := range candidates {
		if len(s.Proposal.Key.Others) < 5 && len(other.Columns) == 1 && !slices.Equal(other.Columns, chosen.Columns) && other.Distinct > 0 {
			s.Proposal.Key.Others = append(s.Proposal.Key.Others, other)
		}
	}
	s.guardExisting()
	return nil
}

func (s *study) column(name string) *Column {
	if i := slices.IndexFunc(s.Proposal.Columns, func(c Column) bool { return c.Name == name }); i >= 0 {
		return &s.Proposal.Columns[i]
	}
	return nil
}

// freeName returns a name for a column that no field gives.
func (s *study) freeName(wanted string) string {
	taken := newNames()
	for _, c := range s.Proposal.Columns {
		taken[c.Name] = c.field != s.kafkaKey
	}
	return taken.take(wanted)
}

func (s *study) kafkaKeyName() string { return s.freeName("kafka_key") }

func (s *study) kafkaKeyColumn() Column {
	c := newColumn(s.kafkaKeyName(), string(mapping.RootKey), textType)
	c.field, c.Example = s.kafkaKey, s.kafkaKey.example()
	return c
}

// weighNamed weighs columns that were not chosen for their values.
func (s *study) weighNamed(why string, names []string) Candidate {
	var parts []part
	for _, name := range names {
		c := s.column(name)
		if c == nil {
			return Candidate{Columns: names, why: why}
		}
		p, ok := s.part(c)
		if !ok {
			return Candidate{Columns: names, why: why}
		}
		parts = append(parts, p)
	}
	return s.weigh(0, why, parts...)
}

func (s *study) givenKey() (Candidate, error) {
	var names, all []string
	for _, c := range s.Proposal.Columns {
		all = append(all, c.Name)
	}
	for _, name := range s.Route.Key {
		i := slices.Index(all, name)
		if i < 0 {
			i = slices.IndexFunc(all, func(column string) bool { return mapping.FoldName(column) == mapping.FoldName(snakeCase(name)) })
		}
		if i < 0 {
			return Candidate{}, &sink.UnsuitableError{Problem: fmt.Sprintf("the key names %q, and the columns that records fill are %s", name, strings.Join(all, ", "))}
		}
		names = append(names, all[i])
	}
	return s.weighNamed("You named it.", names), nil
}

func sameColumns(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// indexedKey takes a unique index's columns, less a partition column that is there only because Postgres demands it.
func (s *study) indexedKey(inferred Candidate) Candidate {
	for _, key := range s.Table.Keys {
		if sameColumns(key, inferred.Columns) {
			inferred.why = "The table has a unique index on it."
			return inferred
		}
	}
	for _, key := range s.Table.Keys {
		if inferred.rank >= 5 && sameColumns(key, slices.Concat(inferred.Columns, s.Table.PartitionKey)) {
			return inferred
		}
	}
	filled := slices.IndexFunc(s.Table.Keys, func(key []string) bool {
		return !slices.ContainsFunc(key, func(name string) bool { return s.column(name) == nil })
	})
	return s.weighNamed("The table has a unique index on it.", s.Table.Keys[max(filled, 0)])
}

// coordinates is the key of last resort, under which every record is a row.
func (s *study) coordinates() Candidate {
	c := Candidate{why: "No id tells the records apart, so their place in Kafka does. That stops redeliveries, but not a producer's retries: name a better key with --key."}
	for _, root := range []mapping.Root{mapping.RootPartition, mapping.RootOffset} {
		column := newColumn(s.freeName(snakeCase(string(root))), string(root), bigintType)
		s.Proposal.Columns, c.Columns = append(s.Proposal.Columns, column), append(c.Columns, column.Name)
	}
	return c
}

func (s *study) explain(c Candidate) {
	reason := func(format string, args ...any) {
		s.Proposal.Key.Reasons = append(s.Proposal.Key.Reasons, fmt.Sprintf(format, args...))
	}
	reason("%s", c.why)
	switch {
	case len(s.usable) == 0:
		reason("There are no records to test it on.")
	case c.Distinct > 0:
		reason("Every record has it: %s in %s.", ui.Plural(c.Distinct, "distinct value"), ui.Plural(len(s.usable), "record"))
	}
	if c.Identical > 0 {
		reason("For it: %s identical to the first record, as retries are.", ui.Plural(c.Identical, "repeat"))
	}
	if c.Different > 0 {
		reason("Against it: %s with a different %s. Only the first record of each key is stored.", ui.Plural(c.Different, "repeat"), strings.Join(c.DiffersIn, ", "))
	}
}

// guardExisting says what keeps the key unique in an existing table.
func (s *study) guardExisting() {
	key := s.Route.Key
	switch {
	case s.Table == nil || s.Route.UniqueBy == config.UniqueByLedger:
	case slices.ContainsFunc(s.Table.Keys, func(indexed []string) bool { return sameColumns(indexed, key) }):
	case slices.ContainsFunc(s.Table.PartitionKey, func(name string) bool { return !slices.Contains(key, name) }):
		s.Route.UniqueBy = config.UniqueByLedger
		s.note("The table is partitioned by %s, so no unique index can cover the key alone: unique_by: ledger keeps it unique across the partitions.",
			strings.Join(s.Table.PartitionKey, ", "))
	default:
		s.Proposal.SQL = sink.UniqueIndexSQL(s.Table.Name, key) + "\n"
	}
}
