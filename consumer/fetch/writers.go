package fetch

import (
	"slices"
	"time"

	"oncesink/config"
)

const (
	// longRun is how long a batch may decode, or write, before it no longer counts against other flows.
	longRun = 200 * time.Millisecond
	// extraRun is how long an extra writer's batch should take, so that one soon comes free however many flows are slow.
	extraRun = 2 * longRun
	// leastExtraRecords is the size of such a batch until a flow has shown that it can write more in that time.
	leastExtraRecords = 100
)

// pace is what a flow's latest batches have shown.
type pace int

const (
	untried pace = iota
	quick
	slow
)

// reserved returns the number of extra writers that a flow must leave to quicker ones, so that slow flows never have them all.
func (p pace) reserved() int { return [...]int{quick: 0, untried: 1, slow: 2}[p] }

// slot is the memory that a batch is given.
type slot int

const (
	// fullSlot is one of postgres.writers.
	fullSlot slot = iota
	// smallSlot is for an extra writer.
	smallSlot
)

// writers shares the connections to Postgres among the flows. The queue's lock guards it.
//
// Any flow may use all the regular writers. Beyond them, the batches of slow flows
// do not count: a flow whose tables have nothing under way, or a quick one, gets an extra writer.
type writers struct {
	regular, most int
	longRun       time.Duration
	// unfinished has every batch under way, and waiting those that await a writer, in the order of their marks.
	unfinished, waiting []*Batch
}

func newWriters(cfg config.Postgres) writers {
	return writers{regular: cfg.Writers, most: cfg.MostWriters(), longRun: longRun}
}

// usage counts batches: all, those of flows that are not slow, and one flow's own.
type usage struct {
	all, notSlow, own int
	// alike counts those for the flow's tables, its own included, and alikeRanLong is set if one of them has run long.
	alike        int
	alikeRanLong bool
}

// usage counts the batches that have reached a stage.
func (w *writers) usage(flow *Flow, reached stage) (u usage) {
	for _, b := range w.unfinished {
		if b.stage < reached {
			continue
		}
		u.all++
		if b.pace != slow {
			u.notSlow++
		}
		if b.Flow == flow {
			u.own++
		}
		if b.Flow == flow || flow.Destination != "" && b.Destination == flow.Destination {
			u.alike, u.alikeRanLong = u.alike+1, u.alikeRanLong || b.ranLong
		}
	}
	return u
}

// admits reports whether a flow may add a batch to those counted.
func (w *writers) admits(flow *Flow, u usage) bool {
	if u.all < w.regular {
		return true
	}
	return u.notSlow < w.regular && u.all < w.most-flow.pace.reserved() && (u.alike == 0 || flow.pace == quick && !u.alikeRanLong)
}

// offer is the terms on which a flow may begin a batch.
type offer struct {
	slot slot
	// running counts the flow's batches under way.
	running int
}

// offer returns the terms of a flow's next batch, if it may begin one. That takes a free writer: a batch that was
// decoded ahead would have to be smaller to fit in memory, and the extra transactions cost more than the wait.
func (w *writers) offer(flow *Flow) (_ offer, ok bool) {
	u := w.usage(flow, decoding)
	o := offer{slot: smallSlot, running: u.own}
	large := 0
	for _, b := range w.unfinished {
		if b.slot != smallSlot {
			large++
		}
	}
	if large < w.regular {
		o.slot = fullSlot
	}
	return o, w.admits(flow, u)
}

// begin counts a new batch, and has onLongRun called if it runs long.
func (w *writers) begin(b *Batch, onLongRun func()) {
	w.unfinished = append(w.unfinished, b)
	b.clock = time.AfterFunc(w.longRun, onLongRun)
}

// mayMark reports whether it is a batch's turn to be marked.
//
// A batch that writes waits for the locks of batches that were marked before it,
// so none of those may be left waiting for its writer. Writers are granted in
// the order of the marks; a flow's marks overlap only while all can have one.
func (w *writers) mayMark(b *Batch) bool {
	if b.previous != nil && b.previous.stage <= marking {
		return false
	}
	overlaps := func(other *Batch) bool { return other != b && other.Flow == b.Flow && other.stage == marking }
	return w.usage(b.Flow, marking).all < w.regular || !slices.ContainsFunc(w.unfinished, overlaps)
}

// enqueue has a batch wait for a writer, unless it has done so before.
func (w *writers) enqueue(b *Batch) {
	if b.stage < awaitingWriter {
		b.stage, w.waiting = awaitingWriter, append(w.waiting, b)
		b.clock.Stop()
	}
}

// grant gives each free writer to the flow that has the fewest.
func (w *writers) grant() {
	for {
		next, fewest := -1, 0
		for i, b := range w.waiting {
			u := w.usage(b.Flow, writing)
			if b.mayWrite() && w.admits(b.Flow, u) && (next < 0 || u.own < fewest) {
				next, fewest = i, u.own
			}
		}
		if next < 0 {
			return
		}
		b := w.waiting[next]
		b.stage, w.waiting = writing, slices.Delete(w.waiting, next, next+1)
		b.granted = time.Now()
		b.clock.Reset(w.longRun)
	}
}

// end takes a batch out.
func (w *writers) end(b *Batch) {
	b.clock.Stop()
	if b.err == nil && b.stage == writing {
		b.extraRecords = int(float64(len(b.Records)) * float64(extraRun) / float64(max(time.Since(b.granted), time.Millisecond)))
	}
	if b.err == nil && !slices.ContainsFunc(w.unfinished, func(other *Batch) bool { return other.Flow == b.Flow && other.ranLong }) {
		b.pace = quick
	}
	same := func(other *Batch) bool { return other == b }
	b.stage, w.unfinished, w.waiting = finished, slices.DeleteFunc(w.unfinished, same), slices.DeleteFunc(w.waiting, same)
}
