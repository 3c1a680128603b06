package infer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rivo/uniseg"

	"oncesink/config"
	"oncesink/internal/decode"
	"oncesink/internal/mapping"
	"oncesink/internal/row"
)

// maxColumns keeps a row of the widest values within one page of Postgres.
const maxColumns = 300

// designColumns gives each field a column in a new table.
func (s *study) designColumns() {
	fields := s.root.leaves(true)
	if len(fields) > maxColumns {
		fields = s.root.leaves(false)
	}
	switch {
	case !s.root.isObject():
		fields = []*field{s.root}
	case len(fields) > maxColumns || s.root.open:
		s.note("The records have too many fields for a column each: the commonest have one, and one column keeps the whole value.")
		// Among equals, ids come first: the key must have a column.
		worth := func(f *field) int {
			if slices.Contains(idWords, lastWord(f.name)) {
				return 2*len(f.values) + 1
			}
			return 2 * len(f.values)
		}
		slices.SortStableFunc(fields, func(a, b *field) int { return cmp.Compare(worth(b), worth(a)) })
		fields = append(fields[:min(len(fields), maxColumns-1)], s.root)
	}

	// A table that stores the operation is a log, in which a change to a stored key would pass for a duplicate.
	fields = slices.DeleteFunc(fields, func(f *field) bool { return f.parent == s.root && slices.Contains(operationFields, f.name) })
	fields = append(s.cloudEventAttributes(), fields...)

	// The user's entries keep their names, and then a top-level field keeps its own.
	taken, named := newNames(), map[*field]string{}
	var given []string
	for _, name := range slices.Sorted(maps.Keys(s.Route.Columns)) {
		if f := s.fieldOf(name); f != nil && named[f] == "" {
			if named[f] = taken.take(name); !slices.Contains(fields, f) {
				fields = append(fields, f)
			}
		} else {
			given = append(given, taken.take(name))
		}
	}
	for _, first := range []func(*field) bool{
		func(f *field) bool { return f.parent == s.root && f.name == f.columnName() },
		func(f *field) bool { return f.parent == s.root },
		func(*field) bool { return true },
	} {
		for _, f := range fields {
			if named[f] == "" && first(f) {
				named[f] = taken.take(f.columnName())
			}
		}
	}
	for _, f := range fields {
		s.Proposal.Columns = append(s.Proposal.Columns, s.designColumn(named[f], f))
	}
	for _, name := range given {
		source := cmp.Or(s.Route.Columns[name].From, "value."+name)
		s.Proposal.Columns = append(s.Proposal.Columns, newColumn(name, source, cmp.Or(kafkaTypes[mapping.Root(source)], textType)))
	}
}

var kafkaTypes = map[mapping.Root]sqlType{
	mapping.RootTopic: textType, mapping.RootPartition: bigintType, mapping.RootOffset: bigintType, mapping.RootTimestamp: timestamptzType,
	mapping.RootTopicID: uuidType,
}

func newColumn(name, source string, t sqlType) Column {
	return Column{Name: name, Type: t.sql, Source: source, described: row.Column{Name: name, Type: t.Type}}
}

// designColumn takes the first likely type that holds all of a field's values.
func (s *study) designColumn(name string, f *field) Column {
	types := append(f.likelyTypes(), jsonType)
	if given := s.Route.Columns[name]; given.Epoch != "" || given.DateOrder != "" {
		types = []sqlType{timestamptzType}
	}
	if f.parent == s.headers && !f.looksLikeTime() {
		types = []sqlType{textType, jsonType} // each producer spells its ids in its own way
	}
	chosen, entry := types[0], config.Column{}
	for _, t := range types {
		if settings, fits := s.settingsFor(f, t.Type); fits {
			chosen, entry = t, settings
			break
		}
	}
	s.needExtension(name, chosen)
	c := newColumn(name, f.source.String(), chosen)
	c.field, c.entry, c.Example = f, entry, f.example()
	switch {
	case chosen == jsonType:
		s.note("%s is json, the one type that can hold the NUL or the huge number that some of its values have.", name)
	case f.seenKinds() == 0:
		s.note("%s is null throughout the sample, so it is jsonb, which takes any value.", name)
	case chosen == timestamptzType && f.kinds.within(decode.String) && f.count(clockSyntax.Match) > f.count(zoneSyntax.Match):
		s.note("%s has times with no offset, which are read in %s; time_zone changes that.", name, s.Route.TimeZone)
	}
	s.noteEpoch(c)
	return c
}

var epochNames = map[config.Epoch]string{
	config.EpochDays: "days", config.EpochSeconds: "seconds", config.EpochMillis: "milliseconds",
	config.EpochMicros: "microseconds", config.EpochNanos: "nanoseconds (rounded to microseconds)",
}

func (s *study) noteEpoch(c Column) {
	if c.entry.Epoch != "" {
		s.note("%s is read as %s since 1970: only that unit puts its values between 1990 and 2100.", c.Name, epochNames[c.entry.Epoch])
	}
}

// fieldOf finds a column's field: by its entry, by its whole path, or by a last name that only one field has.
func (s *study) fieldOf(column string) *field {
	all := slices.Concat(s.root.all(), s.keyFields.all(), s.headers.fields, []*field{s.root, s.kafkaKey})
	find := func(matches func(*field) bool) []*field {
		return slices.DeleteFunc(slices.Clone(all), func(f *field) bool { return !matches(f) })
	}
	var found []*field
	if from := s.Route.Columns[column].From; from != "" {
		source, _ := mapping.ParseSource(from) // the rehearsal reports a bad one
		found = find(func(f *field) bool { return f.source.String() == source.String() })
	} else {
		folded := mapping.FoldName(column)
		all = s.root.all()
		found = slices.Concat(
			find(func(f *field) bool { return f.parent == s.root && f.name == column }),
			find(func(f *field) bool { return f.parent == s.root && mapping.FoldName(f.name) == folded }),
			find(func(f *field) bool { return mapping.FoldName(f.columnName()) == folded }))
		if last := find(func(f *field) bool { return mapping.FoldName(f.name) == folded }); len(last) == 1 && folded != "id" {
			found = append(found, last...)
		}
	}
	if len(found) == 0 {
		return nil
	}
	return found[0]
}

// matchColumns finds the fields of an existing table's columns.
func (s *study) matchColumns() {
	var unfilled []string
	for _, described := range s.Table.Columns {
		if described.Name == row.PositionColumn {
			continue
		}
		c := Column{Name: described.Name, described: described, field: s.fieldOf(described.Name)}
		given, isGiven := s.Route.Columns[c.Name]
		coordinate := mapping.Root(strings.Replace(c.Name, "_", ".", 1))
		if _, ok := kafkaTypes[coordinate]; ok && c.field == nil {
			c.Source = string(coordinate)
		} else if c.field == nil && c.Name == "kafka_key" {
			c.field = s.kafkaKey
		} else if header := s.headers.alike(c.Name); c.field == nil && header != nil && !isGiven && !described.HasDefault {
			c.field = header
		} else if c.field == nil && !s.root.isObject() && !described.HasDefault && !slices.ContainsFunc(s.Proposal.Columns, func(c Column) bool { return c.field == s.root }) {
			c.field = s.root
		}
		if c.field != nil {
			c.Source, c.Example = c.field.source.String(), c.field.example()
			if c.entry = given; !isGiven {
				c.entry, _ = s.settingsFor(c.field, described.Type)
				s.noteEpoch(c)
			}
		}
		switch c.Source = cmp.Or(given.From, c.Source); {
		case described.Generated:
		case c.Source != "":
			s.Proposal.Columns = append(s.Proposal.Columns, c)
		case described.NotNull && !described.HasDefault:
			s.note("No field fills %s, which is NOT NULL, so Postgres would reject every row: give it a source under columns.", c.Name)
		case !described.HasDefault && c.Name != s.Route.SoftDelete:
			unfilled = append(unfilled, c.Name)
		}
	}
	if len(unfilled) > 0 {
		s.note("No field of the sample fills these columns: %s.", strings.Join(unfilled, ", "))
	}
}

func (s *study) createSQL() string {
	columns := slices.Concat(s.Proposal.Columns, s.missingOwnColumns())
	width := 0
	for _, c := range columns {
		width = max(width, uniseg.StringWidth(identifier(c.Name)))
	}
	var sql strings.Builder
	sql.WriteString(s.extensionsSQL())
	fmt.Fprintf(&sql, "CREATE TABLE %s (\n", s.Route.Table)
	for _, c := range columns {
		name := identifier(c.Name)
		fmt.Fprintf(&sql, "    %s%s %s,\n", name, strings.Repeat(" ", width-uniseg.StringWidth(name)), c.Type)
	}
	var key []string
	for _, name := range s.Proposal.Key.Columns {
		key = append(key, identifier(name))
	}
	fmt.Fprintf(&sql, "    PRIMARY KEY (%s)\n);\n", strings.Join(key, ", "))
	return sql.String()
}
