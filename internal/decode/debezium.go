package decode

import (
	"slices"

	"oncesink/config"
)

// changedRow returns the row that a Debezium event inserts.
func (r *Reader) changedRow(event *Value) (Value, error) {
	if _, err := r.Members(event); err != nil {
		return Value{}, err
	}
	op := r.member(event, "op")
	if op.Kind != String {
		return Value{}, reject("value: not a Debezium event, as it has no op; for events that are already flattened set envelope: connect")
	}
	switch string(op.data) {
	case "c", "r":
		row := r.member(event, "after")
		if row.Kind == String {
			// MongoDB's connector sends the document as text.
			row = embeddedJSON(r, row)
		}
		if row.Kind != Object {
			return Value{}, reject("value: the Debezium event has no row in after")
		}
		row.Name = nil
		return row, nil
	case "u":
		return Value{}, r.decoder.refuse(config.ChangeUpdate)
	case "d":
		return Value{}, r.decoder.refuse(config.ChangeDelete)
	case "t":
		return Value{}, r.decoder.refuse(config.ChangeTruncate)
	default:
		return Value{}, reject("value: the Debezium event's op is none of c, r, u, d and t")
	}
}

// refuse keeps a change that cannot be applied from passing for a duplicate.
func (d *Decoder) refuse(change config.Change) error {
	if slices.Contains(d.skip, change) {
		return ErrSkip
	}
	return reject("a Debezium %s cannot be applied, as rows are only inserted; to pass over such events set skip: [%[1]s]", change)
}
