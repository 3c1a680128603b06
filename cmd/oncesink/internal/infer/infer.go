// Package infer proposes a table, a key and a route from sample records or a schema.
// It tries each guess on the decoder and the encoders that will load the topic.
package infer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/internal/decode"
	"oncesink/internal/mapping"
	"oncesink/internal/row"
	"oncesink/internal/ui"
	"oncesink/sink/admin"
)

// Input is what is known of a topic.
type Input struct {
	// Route has the topic, the table's name, and whatever the user has already decided. Its Keep is empty unless that is among them.
	Route    config.Route
	Limits   config.Limits
	Registry *decode.Registry
	Records  []*kgo.Record
	// Compacted is set where Kafka keeps only the last record of each key.
	Compacted bool
	// Table is nil where it has yet to be created.
	Table *admin.Outline
}

// Proposal is a way to load a topic.
type Proposal struct {
	Route config.Route `json:"-"`
	// SQL creates the table, or the index and the column that an existing one lacks.
	SQL     string   `json:"sql"`
	Columns []Column `json:"columns"`
	Key     Key      `json:"key"`
	// Notes are the guesses that a person should confirm.
	Notes []string `json:"notes"`
	// Rejected counts the sample's records that would still be dead letters.
	Rejected int `json:"dead_letters"`
}

// Column is a column, and where its values come from.
type Column struct {
	Name string `json:"name"`
	// Type is empty in an existing table.
	Type    string `json:"type,omitempty"`
	Source  string `json:"source"`
	Example string `json:"example"`

	described row.Column
	entry     config.Column
	field     *field
}

// study is one proposal in the making.
type study struct {
	Input
	Proposal Proposal
	decoder  *decode.Decoder
	// root is the records' value, and kafkaKey their key as a whole.
	root, kafkaKey *field
	// keyFields holds the Kafka keys that are objects, and headers a field for each header's name.
	keyFields, headers *field
	// spares are the columns that a new table gets only if its key has them.
	spares  []Column
	changes changeMarks
	// keyGiven is set where the user named the key.
	keyGiven bool
	// extensions are those that the types of a new table come from.
	extensions []string
	// usable are the positions of the records that decode.
	usable []int
}

// Propose studies the input. It asks the registry for schemas, and touches no other server.
func Propose(ctx context.Context, in Input) (*Proposal, error) {
	s := &study{Input: in, Proposal: Proposal{Notes: []string{}}}
	s.Route.Columns = maps.Clone(in.Route.Columns)
	if err := s.observe(ctx); err != nil {
		return nil, err
	}
	if s.Table == nil {
		s.designColumns()
	} else {
		s.matchColumns()
	}
	if err := s.chooseKey(); err != nil {
		return nil, err
	}
	s.writeEntries()
	if s.Table == nil {
		s.Proposal.SQL = s.createSQL()
	} else {
		s.Proposal.SQL = s.alterSQL() + s.Proposal.SQL
	}
	s.Proposal.Route = s.Route
	return &s.Proposal, s.rehearse(ctx)
}

func (s *study) note(format string, args ...any) {
	s.Proposal.Notes = append(s.Proposal.Notes, fmt.Sprintf(format, args...))
}

// writeEntries gives the route an entry for each column that its name alone does not explain.
func (s *study) writeEntries() {
	if s.Route.Columns == nil {
		s.Route.Columns = map[string]config.Column{}
	}
	for i := range s.Proposal.Columns {
		c := &s.Proposal.Columns[i]
		if _, given := s.Route.Columns[c.Name]; given {
			continue
		}
		if c.entry.From = c.Source; s.foundByName(c) {
			c.entry.From = ""
		}
		if c.entry != (config.Column{}) {
			s.Route.Columns[c.Name] = c.entry
		}
	}
}

// foundByName reports whether the mapping takes a column to its field, and to no other, with no entry.
func (s *study) foundByName(c *Column) bool {
	folded := mapping.FoldName(c.Name)
	if c.field == nil || c.field.parent != s.root || mapping.FoldName(c.field.name) != folded {
		return false
	}
	return len(s.root.byFold[folded]) == 1
}

// rehearse encodes the sample as run would, and reports what would still be rejected.
func (s *study) rehearse(ctx context.Context) error {
	var columns []row.Column
	if s.Table != nil {
		columns = slices.Clone(s.Table.Columns)
	} else {
		for _, c := range s.Proposal.Columns {
			columns = append(columns, c.described)
		}
	}
	for _, c := range s.missingOwnColumns() {
		columns = append(columns, c.described)
	}
	for i := range columns {
		c := &columns[i]
		c.Key = slices.Contains(s.Proposal.Key.Columns, c.Name)
		c.Version = slices.Contains(s.Route.Version, c.Name)
		c.SoftDelete = c.Name == s.Route.SoftDelete
		if c.Name == row.PositionColumn {
			c.Generated = s.Route.Keep != config.KeepLast
		}
	}
	var unmapped []string
	plan, err := mapping.NewPlan(s.Route, columns, s.decoder, func(field string) {
		if !slices.Contains(unmapped, field) && !slices.Contains(operationFields, field) {
			unmapped = append(unmapped, field)
		}
	})
	if err != nil {
		return err
	}
	encoder := plan.NewEncoder()
	var first string
	for _, record := range s.Records {
		_, err := encoder.Append(ctx, nil, record)
		if rejection, ok := errors.AsType[*decode.RejectError](err); ok {
			if s.Proposal.Rejected++; first == "" {
				first = fmt.Sprintf("partition %d offset %d: %v", record.Partition, record.Offset, rejection)
			}
		} else if err != nil && !errors.Is(err, decode.ErrSkip) {
			return err
		}
	}
	if len(unmapped) > 0 {
		s.note("These fields fill no column: %s.", ui.Shorten(strings.Join(unmapped, ", "), 300))
	}
	if first != "" {
		s.note("The sample would still give %s. The first is %s.", ui.Plural(s.Proposal.Rejected, "dead letter"), first)
	}
	return nil
}
