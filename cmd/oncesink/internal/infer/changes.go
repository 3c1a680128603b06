package infer

import (
	"context"
	"slices"

	"oncesink/internal/decode"
)

var (
	// operationFields are those in which a flattened Debezium event gives its operation.
	operationFields = []string{decode.OpField, decode.DeletedField}
	// operationSources make a table a log of changes.
	operationSources = []string{"change.op", "value." + decode.OpField, "value." + decode.DeletedField, "header." + decode.OpField}
)

func storesOperation(c Column) bool { return slices.Contains(operationSources, c.Source) }

// changeMarks says what the sample has of Debezium's.
type changeMarks struct {
	// captured is set where records are change events, whole or flattened.
	captured bool
	// hasOperations is set where they tell a create from an update.
	hasOperations bool
	schemaless    bool
}

func (s *study) observeChanges(ctx context.Context) error {
	reader := s.decoder.NewReader()
	for _, at := range s.usable {
		reader.Reset(s.Records[at])
		change, err := reader.Change(ctx)
		if err != nil {
			return err
		}
		if change.Op != decode.OpNone {
			s.changes = changeMarks{captured: true, hasOperations: change.Op != decode.OpUpsert, schemaless: change.Schemaless}
			break
		}
	}
	switch {
	case s.changes.hasOperations && len(s.Route.Skip) == 0:
		s.note("Rows are only inserted, so Debezium's updates and deletes are dead letters. " +
			"To pass over them, and keep each row as it was first created, set skip: [update, delete].")
	case s.changes.captured && !s.changes.hasOperations:
		s.note("These flattened events do not say which are updates, so those look like duplicates. " +
			"Give ExtractNewRecordState add.fields=op.")
	}
	if s.changes.schemaless {
		s.note("These events have no schema, so decimals and bytes look like base64 text, and dates like numbers. " +
			"Give such columns the source's types, and set decimals or epoch.")
	}
	return nil
}
