package infer

import (
	"fmt"
	"slices"
	"strings"

	"oncesink/config"
	"oncesink/internal/mapping"
	"oncesink/internal/ui"
	"oncesink/sink/catalog"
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
	s.designSpares()
	candidates := s.candidates()
	chosen, found := s.best(candidates)
	var err error
	switch {
	case len(s.Route.Key) > 0:
		chosen, err = s.givenKey()
	case s.Table != nil && len(s.Table.Keys) > 0:
		chosen = s.indexedKey(chosen)
	case !found && s.Table != nil:
		problem := "table " + s.Table.Name + " has no unique index, and the sample supports no key; name one with --key. "
		err = &catalog.UnsuitableError{Problem: strings.TrimSpace(problem + s.doubt(candidates))}
	case !found && s.Route.Keep == config.KeepLast:
		err = &catalog.UnsuitableError{Problem: "keep: last needs a key, and the sample supports none; name one with --key"}
	case !found:
		chosen = s.coordinates()
	}
	if err != nil {
		return err
	}
	used := slices.DeleteFunc(slices.Clone(s.spares), func(c Column) bool { return !slices.Contains(chosen.Columns, c.Name) })
	s.Proposal.Columns = append(used, s.Proposal.Columns...)
	s.keyGiven = len(s.Route.Key) > 0
	s.Proposal.Key.Columns, s.Route.Key = chosen.Columns, chosen.Columns
	s.guardExisting()
	if err := s.chooseKeep(); err != nil {
		return err
	}
	s.explain(chosen)
	if doubt := s.doubt(candidates); s.keyHas(mapping.RootOffset) && doubt != "" {
		s.Proposal.Key.Reasons = append(s.Proposal.Key.Reasons, doubt)
	}
	listed := map[string]bool{strings.Join(chosen.Columns, ","): true}
	for _, other := range candidates {
		if len(s.Proposal.Key.Others) < 5 && len(other.Columns) == 1 && !listed[other.Columns[0]] && other.Distinct > 0 {
			listed[other.Columns[0]] = true
			s.Proposal.Key.Others = append(s.Proposal.Key.Others, other)
		}
	}
	s.noteMissingTopicID()
	return nil
}

// designSpares prepares a column for each header and for the Kafka key and its fields, in case the key needs one.
func (s *study) designSpares() {
	if s.Table != nil || len(s.usable) == 0 {
		return
	}
	for _, f := range slices.Concat(s.headers.fields, s.keyFields.fields, []*field{s.kafkaKey}) {
		if len(f.values) < len(s.usable) || slices.ContainsFunc(s.Proposal.Columns, func(c Column) bool { return c.field == f }) {
			continue
		}
		name := f.columnName()
		if f.source.Root == mapping.RootKey {
			name = "kafka_" + snakeCase(f.source.String())
		}
		c := newColumn(s.freeName(name), f.source.String(), textType)
		c.field, c.Example = f, f.example()
		s.spares = append(s.spares, c)
	}
}

// keyable returns the columns that a key may have. The spares come first, so that a header wins a tie with a field.
func (s *study) keyable() []*Column {
	var all []*Column
	for _, columns := range [][]Column{s.spares, s.Proposal.Columns} {
		for i := range columns {
			all = append(all, &columns[i])
		}
	}
	return all
}

func (s *study) column(name string) *Column {
	all := s.keyable()
	if i := slices.IndexFunc(all, func(c *Column) bool { return c.Name == name }); i >= 0 {
		return all[i]
	}
	return nil
}

// freeName returns a name that no column has.
func (s *study) freeName(wanted string) string {
	taken := newNames()
	for _, c := range s.keyable() {
		taken[c.Name] = true
	}
	return taken.take(wanted)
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
	return s.weigh(rankNone, why, parts...)
}

func (s *study) givenKey() (Candidate, error) {
	var names, all []string
	for _, c := range s.keyable() {
		all = append(all, c.Name)
	}
	for _, name := range s.Route.Key {
		i := slices.Index(all, name)
		if i < 0 {
			i = slices.IndexFunc(all, func(column string) bool { return mapping.FoldName(column) == mapping.FoldName(snakeCase(name)) })
		}
		if i < 0 {
			return Candidate{}, &catalog.UnsuitableError{Problem: fmt.Sprintf("the key names %q, and the columns that records fill are %s", name, strings.Join(all, ", "))}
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
		if inferred.rank >= rankVersioned && sameColumns(key, slices.Concat(inferred.Columns, s.Table.PartitionKey)) {
			return inferred
		}
	}
	filled := slices.IndexFunc(s.Table.Keys, func(key []string) bool {
		return !slices.ContainsFunc(key, func(name string) bool { return s.column(name) == nil })
	})
	return s.weighNamed("The table has a unique index on it.", s.Table.Keys[max(filled, 0)])
}

// coordinates is the key of last resort, under which every record is a row.
// A topic that is created again starts its offsets again, so its id is part of it.
func (s *study) coordinates() Candidate {
	c := Candidate{why: "The sample supports no other key, so this one is each record's place in Kafka. " +
		"That stops redeliveries, but not a producer's retries."}
	for _, root := range []mapping.Root{mapping.RootTopicID, mapping.RootPartition, mapping.RootOffset} {
		column := newColumn(s.freeName(snakeCase(string(root))), string(root), kafkaTypes[root])
		s.Proposal.Columns, c.Columns = append(s.Proposal.Columns, column), append(c.Columns, column.Name)
	}
	return c
}

// keyHas reports whether one of the key's columns comes from root.
func (s *study) keyHas(root mapping.Root) bool {
	return slices.ContainsFunc(s.Proposal.Columns, func(c Column) bool {
		return c.Source == string(root) && slices.Contains(s.Route.Key, c.Name)
	})
}

func (s *study) noteMissingTopicID() {
	if s.keyHas(mapping.RootOffset) && !s.keyHas(mapping.RootTopicID) {
		s.note("If the topic is ever created again, this key will take its new records for duplicates: add a uuid column kafka_topic_id to it.")
	}
}

// doubt says why the likeliest key was not taken, or nothing where there is none.
func (s *study) doubt(candidates []Candidate) string {
	if s.changes.captured && slices.ContainsFunc(s.Proposal.Columns, storesOperation) {
		return "The table stores the operation, so it is a log, whose key must tell a row's changes apart."
	}
	if declared := s.declarations(); len(declared) > 0 {
		return declared[0].why + " But some records lack that, or share it and differ."
	}
	for _, c := range candidates {
		if !c.refuted() {
			return fmt.Sprintf("Too little shows that %s identifies a record: %s. If it does, give --key %s.",
				strings.Join(c.Columns, ", "), ui.Plural(c.Distinct, "distinct value"), strings.Join(c.Columns, ","))
		}
	}
	return ""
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
	if c.Different > 0 && s.Route.Keep == config.KeepLast {
		reason("The sample has %s with a different %s. The last record of each key is stored.",
			ui.Plural(c.Different, "repeat"), strings.Join(c.DiffersIn, ", "))
	} else if c.Different > 0 {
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
		s.Proposal.SQL = catalog.UniqueIndexSQL(s.Table.Name, key) + "\n"
	}
}
