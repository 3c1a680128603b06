package infer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"oncesink/config"
	"oncesink/internal/mapping"
	"oncesink/internal/row"
	"oncesink/sink/catalog"
)

var positionType = baseType("bytea", "bytea", pgtype.ByteaOID)

// wantsLast reports whether the topic's records change rows, and nothing that the user gave says to keep the first.
func (s *study) wantsLast() bool {
	if s.Route.Keep != "" {
		return s.Route.Keep == config.KeepLast
	}
	return (s.isDebezium() || s.Compacted) && s.Route.UniqueBy != config.UniqueByLedger &&
		!slices.Contains(s.Route.Skip, config.ChangeUpdate) && !slices.ContainsFunc(s.Proposal.Columns, storesOperation)
}

func (s *study) isDebezium() bool {
	return s.changes.captured || s.Route.Envelope == config.EnvelopeDebezium
}

func (s *study) whyKafkaKey() string {
	switch {
	case s.changes.captured:
		return "Debezium gives the source table's key as the Kafka key."
	case s.Compacted:
		return "The topic is compacted, so the Kafka key says which records replace each other."
	}
	return "Kafka keeps the records of one Kafka key in order."
}

// chooseKeep settles keep, once the key is known.
func (s *study) chooseKeep() error {
	if s.Route.Keep == config.KeepLast && s.Route.UniqueBy == config.UniqueByLedger {
		return &catalog.UnsuitableError{Problem: "keep: last needs a unique index on the key, and table " + s.Table.Name +
			" can have none without " + strings.Join(s.Table.PartitionKey, ", ") + ": add that to --key"}
	}
	if s.Route.Keep != config.KeepLast && (!s.wantsLast() || !s.keyNamesRows()) {
		s.Route.Keep = config.KeepFirst
		s.noteKeepFirst()
		return nil
	}
	if s.Route.Keep == "" {
		s.note("Later records update their key's row, and deletes remove it. To keep each row as it first came, give --set routes.keep=first.")
		s.chooseAbsent()
	}
	s.Route.Keep = config.KeepLast
	s.mapWholeKafkaKey()
	return nil
}

// keyNamesRows reports whether the key is that of the row which a record changes, not that of the record.
func (s *study) keyNamesRows() bool {
	var fields []*field
	for _, name := range s.Route.Key {
		c := s.column(name)
		if c == nil || c.field == nil {
			return false
		}
		fields = append(fields, c.field)
	}
	if s.isDebezium() && (s.keyGiven || len(s.kafkaKey.values) == 0) {
		return true
	}
	inKafkaKey := s.kafkaKeyFields()
	return len(fields) == len(inKafkaKey) && !slices.ContainsFunc(fields, func(f *field) bool {
		// An existing table may take the field from the Kafka key though the value repeats it.
		return !slices.Contains(inKafkaKey, f) && f.source.Root != mapping.RootKey
	})
}

// chooseAbsent clears absent fields where each record is whole, and leaves out what it does not have.
func (s *study) chooseAbsent() {
	switch {
	case s.isDebezium() && !s.changes.documents:
	case s.Table == nil:
		s.Route.Absent = config.AbsentReset
		s.note("Each record is taken as whole, so a field that it lacks is cleared (absent: reset).")
	default:
		s.note("A field that a record lacks keeps its stored value. If records are whole, and fill every column, set absent: reset.")
	}
}

// mapWholeKafkaKey takes the key's column from a Kafka key that has no fields, as a tombstone has nothing else.
func (s *study) mapWholeKafkaKey() {
	if len(s.Route.Key) != 1 || len(s.keyFields.fields) > 0 {
		return
	}
	c := s.column(s.Route.Key[0])
	if c != nil && c.field != nil && s.Route.Columns[c.Name].From == "" && sameValues(c.field, s.kafkaKey) {
		c.field, c.Source = s.kafkaKey, string(mapping.RootKey)
	}
}

func (s *study) noteKeepFirst() {
	switch {
	case slices.ContainsFunc(s.Proposal.Columns, storesOperation):
	case s.changes.hasOperations && len(s.Route.Skip) == 0:
		s.note("Rows are only inserted, so Debezium's updates and deletes are dead letters. Applying them takes keep: last, " +
			"and a unique index on the source table's key. To pass over them, set skip: [update, delete].")
	case s.changes.captured && !s.changes.hasOperations:
		s.note("These flattened events do not say which are updates, so those look like duplicates. " +
			"Give ExtractNewRecordState add.fields=op.")
	case s.Compacted && !s.changes.captured:
		s.note("The topic is compacted, but rows are only inserted. Following its updates and tombstones takes keep: last, " +
			"and a unique index on the Kafka key's columns.")
	}
}

// missingOwnColumns returns the columns that oncesink fills under keep: last, and that the table has yet to get.
func (s *study) missingOwnColumns() []Column {
	if s.Route.Keep != config.KeepLast {
		return nil
	}
	var own []Column
	if s.Route.SoftDelete != "" {
		own = append(own, newColumn(s.Route.SoftDelete, "", timestamptzType))
	}
	own = append(own, newColumn(row.PositionColumn, "", positionType))
	return slices.DeleteFunc(own, func(c Column) bool {
		if s.Table == nil {
			return s.column(c.Name) != nil
		}
		return slices.ContainsFunc(s.Table.Columns, func(stored row.Column) bool { return stored.Name == c.Name })
	})
}

func (s *study) alterSQL() string {
	var sql strings.Builder
	for _, c := range s.missingOwnColumns() {
		fmt.Fprintf(&sql, "ALTER TABLE %s ADD COLUMN %s %s;\n", s.Table.Name, identifier(c.Name), c.Type)
	}
	return sql.String()
}
