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
	// documents is set where they are MongoDB's.
	documents bool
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
			s.changes.documents = reader.FromMongoDB(change)
			break
		}
	}
	if s.changes.schemaless {
		s.note("These events have no schema, so decimals and bytes look like base64 text, and dates like numbers. " +
			"Give such columns the source's types, and set decimals or epoch.")
	}
	return nil
}
