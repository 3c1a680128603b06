package consumer

import (
	"slices"

	"oncesink/consumer/fetch"
	"oncesink/internal/position"
)

// partition is one spell of ownership. Its fields are guarded by the topic's lock.
type partition struct {
	id       int32
	pipeline *fetch.Pipeline
	// released is set when the group has asked for the partition back.
	released bool

	// stream and origin are those of the last claim. Before the first, the origin has no id.
	stream position.Stream
	origin position.Origin
	// tables runs parallel to the topic's routes.
	tables []tablePosition
	// inKafka is the checkpoint that was last committed.
	inKafka position.Checkpoint
	lag     lagMeter
}

// tablePosition is where a table stood when it was last looked up, and the cursor that has fed it since, if any.
type tablePosition struct {
	stood  position.Position
	cursor *fetch.Cursor
}

func (p *partition) claimed() bool { return p.origin.ID != "" }

// progressOf returns the state of a table's cursor, with the table's own position. With no cursor, it counts as stopped.
func (p *partition) progressOf(table int) fetch.CursorState {
	at := p.tables[table]
	state := fetch.CursorState{Stopped: true, Stored: at.stood}
	if at.cursor != nil {
		if state = p.pipeline.State(at.cursor); state.Stored.Offset <= at.stood.Offset {
			state.Stored = at.stood
		}
	}
	return state
}

// progress is that of the table which is furthest behind.
func (p *partition) progress() fetch.CursorState {
	lowest := p.progressOf(0)
	for table := 1; table < len(p.tables); table++ {
		if state := p.progressOf(table); state.Stored.Offset < lowest.Stored.Offset {
			lowest = state
		}
	}
	return lowest
}

// checkpoint is what Kafka is told: no table needs a record below it.
func (p *partition) checkpoint() position.Checkpoint {
	return position.Checkpoint{Partition: p.id, Origin: p.origin, Position: p.progress().Stored}
}

// place records a claim for some of the tables, which cursor feeds from now on.
// The others keep their cursors, unless those are of another topic or origin.
func (p *partition) place(f facts, r resolution, claimed []int, cursor *fetch.Cursor) {
	if p.stream != f.stream || p.origin.ID != r.origin.ID {
		p.stop(nil)
		clear(p.tables)
	}
	p.stream, p.origin, p.inKafka = f.stream, r.origin, position.Checkpoint{}
	c, committed := f.commit(p.id)
	if committed && c.Ours {
		p.inKafka = position.Checkpoint{Partition: p.id, Origin: c.Origin, Position: c.Position}
	}
	for table, at := range r.tables {
		switch {
		case slices.Contains(claimed, table):
			p.tables[table] = tablePosition{at, cursor}
		case p.tables[table].cursor != nil:
		case committed && c.Ours && c.Offset < at.Offset:
			p.tables[table].stood = c.Position // a table that has yet to resume keeps the commit where it is
		default:
			p.tables[table].stood = at
		}
	}
}

// stop stops the partition's cursors and returns them. Their positions can still be committed.
func (p *partition) stop(cause error) (cursors []*fetch.Cursor) {
	for _, at := range p.tables {
		if at.cursor != nil {
			p.pipeline.Stop(at.cursor, cause)
			cursors = append(cursors, at.cursor)
		}
	}
	return cursors
}
