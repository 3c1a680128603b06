package row

// PositionColumn is where a row of a route with keep: last carries the position of its last change.
// It is the last of such a route's cells: PositionSize zero bytes, which the writer fills.
const (
	PositionColumn = "_oncesink"
	PositionSize   = 45
)

// Op is what a change does to the row of its key.
type Op uint8

// The operations of a route with keep: last. Under keep: first, every change is an insert.
const (
	// Upsert inserts the row, or sets some columns of the stored one.
	Upsert Op = iota
	// Delete has only the cells of the key, of its version if it brings one, and of the route's soft_delete column.
	Delete
	// Truncate has no key. Its only cell is that of the route's soft_delete column.
	Truncate
)

// Effect is how a row's cells apply under keep: last. Changes that are alike share one, so it never changes.
type Effect struct {
	Op Op
	// Sets runs parallel to the layout, and marks the columns that the change sets in a stored row, beside its key and position.
	// The other cells are what an insert would store: NULL, or the default.
	Sets []bool
	// Versioned is set where the change has the route's version.
	Versioned bool
	// Unchanged names a column for which the record has only Debezium's placeholder. Such a change cannot make a row.
	Unchanged string
}

// Overwrites reports whether the effect sets every column that other does.
func (e *Effect) Overwrites(other *Effect) bool {
	if e == other {
		return true
	}
	for i, sets := range other.Sets {
		if sets && !e.Sets[i] {
			return false
		}
	}
	return true
}
