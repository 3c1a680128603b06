package fetch

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"oncesink/config"
	"oncesink/internal/position"
	"oncesink/internal/wake"
)

// queueModel drives a queue as the fetcher and the writers do, one step at a time.
type queueModel struct {
	queue      *queue
	flows      []*Flow
	cursors    []*Cursor
	unfinished []*Batch
	// marked is in the order of the marks.
	marked []*Batch
	// sawSlow is set once any flow has been slow.
	sawSlow bool
	// By partition: the next offset in the log, and the data records that were fetched and stored.
	next            []int64
	fetched, stored [][]int64
}

func (m *queueModel) fetch(t *rapid.T) {
	p := rapid.IntRange(0, len(m.cursors)-1).Draw(t, "partition")
	records := make([]*kgo.Record, rapid.IntRange(1, 12).Draw(t, "records"))
	for i := range records {
		m.next[p] += rapid.Int64Range(0, 2).Draw(t, "gap")
		control := rapid.IntRange(0, 5).Draw(t, "kind") == 0
		records[i] = &kgo.Record{
			Partition: int32(p), Offset: m.next[p], Value: make([]byte, rapid.IntRange(0, 40).Draw(t, "size")),
			Attrs: kgo.NewRecordAttrs(kgo.RecordAttrsOpts{Control: control}),
		}
		if !control && m.next[p] < m.cursors[p].End {
			m.fetched[p] = append(m.fetched[p], m.next[p])
		}
		m.next[p]++
	}
	m.queue.put(m.cursors[p], records, m.next[p], nil)
}

// crossGap reports a gap that was found from a position which may be stale by now.
func (m *queueModel) crossGap(t *rapid.T) {
	p := rapid.IntRange(0, len(m.cursors)-1).Draw(t, "partition")
	c, from := m.cursors[p], m.next[p]-rapid.Int64Range(0, 1).Draw(t, "stale")
	if from == m.next[p] && from == c.taken.Offset {
		m.next[p] += 3
		m.queue.skip(c, from, min(m.next[p], c.End))
	} else if from != c.taken.Offset || len(c.waiting) > 0 {
		m.queue.skip(c, from, from+100)
	}
}

func (m *queueModel) take(t *rapid.T) bool {
	q := m.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	b := q.next()
	if b == nil {
		m.checkNoFlowIsKeptWaiting(t)
		return false
	}
	size := 0
	for _, r := range b.Records[:max(0, len(b.Records)-1)] {
		size += payloadSize(r)
	}
	records, bytes := q.limits.MaxRecords, int(q.limits.MaxBytes)
	if b.slot == smallSlot {
		records, bytes = max(records/smallBatchRatio, 1), bytes/smallBatchRatio
	}
	if len(b.Records) > records || size >= bytes {
		t.Fatalf("a batch in slot %d has %d records, and %d bytes before its last", b.slot, len(b.Records), size)
	}
	m.unfinished = append(m.unfinished, b)
	return true
}

// checkNoFlowIsKeptWaiting is for a queue that begins no batch: slow flows alone must not be why.
func (m *queueModel) checkNoFlowIsKeptWaiting(t *rapid.T) {
	w := &m.queue.writers
	for _, c := range m.cursors {
		if len(c.waiting) == 0 || c.Unfinished > 0 {
			continue
		}
		u := w.usage(c.Flow, decoding)
		if u.all < w.regular || u.notSlow == 0 && u.own == 0 && u.all < w.most-c.pace.reserved() {
			t.Fatalf("partition %d waits beside %+v", c.Start.Partition, u)
		}
	}
}

// anyBatch returns one of the unfinished batches at the given stages, or nil.
func (m *queueModel) anyBatch(t *rapid.T, stages ...stage) *Batch {
	batches := slices.DeleteFunc(slices.Clone(m.unfinished), func(b *Batch) bool { return !slices.Contains(stages, b.stage) })
	if len(batches) == 0 {
		return nil
	}
	return batches[rapid.IntRange(0, len(batches)-1).Draw(t, "batch")]
}

// mark takes a batch a step towards its writer, if that would not block.
func (m *queueModel) mark(t *rapid.T) {
	switch b := m.anyBatch(t, decoding, marking); {
	case b == nil:
	case b.stage == marking:
		b.DoneMarking()
		m.marked = append(m.marked, b)
	case m.queue.writers.mayMark(b):
		b.AwaitTurnToMark()
	}
}

func (m *queueModel) runLong(t *rapid.T) {
	if b := m.anyBatch(t, decoding, marking, writing); b != nil {
		m.queue.ranLong(b)
	}
}

// finish ends any batch that is free to end, as Postgres would: by compare-and-set.
func (m *queueModel) finish(t *rapid.T, err error) {
	free := slices.DeleteFunc(slices.Clone(m.unfinished), func(b *Batch) bool { return b.stage != writing && b.previousErr() == nil })
	if len(free) == 0 {
		if len(m.unfinished) > 0 && !slices.ContainsFunc(m.unfinished, func(b *Batch) bool { return b.stage < awaitingWriter }) {
			t.Fatal("every batch waits for a writer")
		}
		return
	}
	b := free[rapid.IntRange(0, len(free)-1).Draw(t, "batch")]
	if err = errors.Join(err, b.AwaitPrevious()); err == nil {
		for i, c := range b.Cursors {
			if a := b.Advances[i]; a.From.Position != c.Stored || a.To.Offset <= a.From.Offset {
				t.Fatalf("a batch moves %+v, and the checkpoint is %+v", a, c.Stored)
			}
		}
		for _, r := range b.Records {
			m.stored[r.Partition] = append(m.stored[r.Partition], r.Offset)
		}
	}
	m.unfinished = slices.DeleteFunc(m.unfinished, func(other *Batch) bool { return other == b })
	m.queue.finish(b, err)
}

func (m *queueModel) check(t *rapid.T) {
	for p, c := range m.cursors {
		below, _ := slices.BinarySearch(m.fetched[p], c.Stored.Offset)
		if !slices.Equal(m.stored[p], m.fetched[p][:below]) {
			t.Fatalf("partition %d is at %d with %v stored of %v", p, c.Stored.Offset, m.stored[p], m.fetched[p])
		}
		if c.Unfinished > 2 {
			t.Fatalf("partition %d has %d unfinished batches", p, c.Unfinished)
		}
	}
	m.checkBytes(t)
	m.checkWriters(t)
}

func (m *queueModel) checkBytes(t *rapid.T) {
	all, byFlow := 0, map[*Flow]int{}
	for _, c := range m.cursors {
		for _, r := range c.waiting {
			byFlow[c.Flow] += payloadSize(r) + recordOverhead
		}
	}
	for flow, bytes := range byFlow {
		if all += bytes; bytes != flow.queuedBytes {
			t.Fatalf("a flow counts %d bytes and holds %d", flow.queuedBytes, bytes)
		}
	}
	if q := m.queue; all != q.bytes || len(byFlow) != q.holders {
		t.Fatalf("the queue counts %d bytes of %d flows, and holds %d of %d", q.bytes, q.holders, all, len(byFlow))
	}
}

func (m *queueModel) checkWriters(t *rapid.T) {
	w := &m.queue.writers
	slots, writers, anySlow := map[slot]int{}, 0, false
	for _, b := range m.unfinished {
		slots[b.slot]++
		if b.stage == writing {
			writers++
		}
		anySlow = anySlow || b.pace == slow
	}
	m.sawSlow = m.sawSlow || anySlow
	if slots[fullSlot] > w.regular || len(m.unfinished) > w.most {
		t.Fatalf("the slots are %v, for %d writers", slots, w.regular)
	}
	if !m.sawSlow && (writers > w.regular || len(m.unfinished) > w.regular) {
		t.Fatalf("%d of %d batches write, though no flow was slow", writers, len(m.unfinished))
	}
	for i, b := range m.marked {
		if b.stage != awaitingWriter || !b.mayWrite() {
			continue
		}
		if writers < w.regular {
			t.Fatal("a batch waits beside a free writer")
		}
		// A younger batch of its flow may wait for its lock, and so must not have the only writer.
		overtaken := slices.ContainsFunc(m.marked[i:], func(b *Batch) bool { return b.stage == writing })
		if overtaken && len(m.flows) == 1 && w.regular == 1 && !m.sawSlow {
			t.Fatal("a batch waits for the writer of one that was marked after it")
		}
	}
}

func TestQueueStoresEachPartitionInOrderAndWithinBounds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(1, 10).Draw(t, "partitions")
		limits := config.Batch{MaxRecords: rapid.IntRange(1, 16).Draw(t, "max records"), MaxBytes: 100}
		q := newQueue(limits, config.Postgres{Writers: rapid.IntRange(1, 3).Draw(t, "writers")})
		defer q.close()
		q.writers.longRun = time.Hour // the model says which batches run long
		m := &queueModel{queue: q, next: make([]int64, n), fetched: make([][]int64, n), stored: make([][]int64, n)}
		for range rapid.IntRange(1, n).Draw(t, "flows") {
			m.flows = append(m.flows, new(Flow))
		}
		for p := range n {
			end := rapid.SampledFrom([]int64{NoEnd, NoEnd, 7, 40}).Draw(t, "end")
			m.cursors = append(m.cursors, NewCursor(m.flows[p%len(m.flows)], position.Checkpoint{Partition: int32(p)}, end, func(bool) {}))
		}
		t.Repeat(map[string]func(*rapid.T){
			"":         m.check,
			"fetch":    m.fetch,
			"gap":      m.crossGap,
			"take":     func(t *rapid.T) { m.take(t) },
			"mark":     m.mark,
			"run long": m.runLong,
			"finish": func(t *rapid.T) {
				m.finish(t, rapid.SampledFrom([]error{nil, nil, nil, nil, nil, errors.ErrUnsupported}).Draw(t, "error"))
			},
		})
		for m.take(t) || len(m.unfinished) > 0 {
			m.mark(t)
			m.finish(t, nil)
			m.check(t)
		}
		for p, c := range m.cursors {
			if want := min(m.next[p], c.End); c.Cause == nil && (c.Stored.Offset != want || c.Stopped != (want == c.End)) {
				t.Fatalf("partition %d rests at %+v, want offset %d of %d", p, c.CursorState, want, c.End)
			}
		}
	})
}

func TestFullQueueHasRoomAgainWhenItsCursorStops(t *testing.T) {
	q := newQueue(config.Batch{MaxRecords: 1, MaxBytes: 1}, config.Postgres{Writers: 1})
	defer q.close()
	c := NewCursor(new(Flow), position.Checkpoint{}, NoEnd, func(bool) {})
	q.put(c, []*kgo.Record{{Value: make([]byte, q.ceiling())}}, 1, nil)
	other, changed := NewCursor(new(Flow), position.Checkpoint{}, NoEnd, func(bool) {}), wake.NewSignal()
	if q.hasRoom(other, false, changed) {
		t.Error("a full queue had room")
	}
	q.Stop(c, nil)
	if len(changed) == 0 || !q.hasRoom(other, false, changed) {
		t.Error("no room was signalled")
	}
}

// busyFlow returns the cursors of a new flow whose partitions each have records of the given size waiting.
func busyFlow(q *queue, partitions, records, size int) (cursors []*Cursor) {
	flow, value := new(Flow), make([]byte, size)
	for p := range int32(partitions) {
		c := NewCursor(flow, position.Checkpoint{Partition: p}, NoEnd, func(bool) {})
		for offset := range int64(records) {
			q.put(c, []*kgo.Record{{Offset: offset, Value: value}}, 0, nil)
		}
		cursors = append(cursors, c)
	}
	return cursors
}

// beginAll begins every batch that is due, and has it ask for a writer.
func beginAll(q *queue) (batches []*Batch) {
	for {
		q.mu.Lock()
		b := q.next()
		q.mu.Unlock()
		if b == nil {
			return batches
		}
		b.DoneMarking()
		batches = append(batches, b)
	}
}

func newDefaultQueue(t *testing.T, maxBytes config.Size) *queue {
	q := newQueue(config.Batch{MaxRecords: 1000, MaxBytes: maxBytes}, config.Postgres{Writers: 2})
	q.writers.longRun = time.Hour
	t.Cleanup(q.close)
	return q
}

func TestOneFlowHasAllTheWritersAndNoMore(t *testing.T) {
	q := newDefaultQueue(t, 8<<20)
	busyFlow(q, 3, 8, 1<<20)
	batches := beginAll(q)
	if len(batches) != 2 || batches[0].stage != writing || batches[1].stage != writing {
		t.Fatalf("%d batches, want two that write", len(batches))
	}
	q.finish(batches[1], nil)
	if next := beginAll(q); len(next) != 1 || next[0].stage != writing || q.bytes != 0 {
		t.Errorf("%d batches followed, and the queue counts %d bytes", len(next), q.bytes)
	}
}

func TestNoNumberOfSlowFlowsKeepsAQuickOneFromRoomOrAWriter(t *testing.T) {
	q := newDefaultQueue(t, 8<<20)
	quiet := busyFlow(q, 1, 1, 10)[0]
	q.finish(beginAll(q)[0], nil)
	for range 20 {
		busyFlow(q, 2, 4, 128<<10)
		for _, b := range beginAll(q) {
			q.ranLong(b)
		}
	}
	hog := busyFlow(q, 1, 8, 1<<20)[0]
	if q.hasRoom(hog, false, wake.NewSignal()) || !q.hasRoom(quiet, false, wake.NewSignal()) {
		t.Errorf("with %d bytes queued, only the quiet flow should have room", q.bytes)
	}
	q.put(quiet, []*kgo.Record{{Offset: 1}}, 0, nil)
	if batches := beginAll(q); len(batches) != 1 || batches[0].Flow != quiet.Flow || batches[0].stage != writing {
		t.Errorf("%d batches began, want the quiet flow's, with a writer", len(batches))
	}
}

func TestFlowsIntoOneSlowTableTakeNoExtraWriters(t *testing.T) {
	q := newDefaultQueue(t, 8<<20)
	writes := 0
	for range 24 {
		flow := busyFlow(q, 1, 1, 10)[0].Flow
		flow.Destination, flow.pace = "locked", quick
		for _, b := range beginAll(q) {
			if q.ranLong(b); b.stage == writing {
				writes++
			}
		}
	}
	other := busyFlow(q, 1, 1, 10)[0].Flow
	if batches := beginAll(q); writes != 2 || len(batches) != 1 || batches[0].Flow != other || batches[0].stage != writing {
		t.Errorf("the slow table has %d writers, want 2; %d batches began, want the other flow's, with a writer", writes, len(batches))
	}
}

func TestAnExtraWritersBatchIsSizedToEndSoon(t *testing.T) {
	q := newDefaultQueue(t, 8<<20)
	q.limits.MaxRecords = 8000
	busyFlow(q, 2, 8000, 1)
	for _, b := range beginAll(q) {
		q.ranLong(b)
	}
	busyFlow(q, 1, 3000, 1)
	for _, step := range []struct {
		records int
		took    time.Duration
	}{{100, -time.Hour}, {1000, time.Hour}, {100, 0}} {
		q.mu.Lock()
		b := q.next()
		q.mu.Unlock()
		b.DoneMarking()
		if n := len(b.Records); n != step.records {
			t.Fatalf("a batch of %d records, want %d", n, step.records)
		}
		b.granted = time.Now().Add(-step.took)
		q.finish(b, nil)
	}
}

func TestTheQueueHasRoomForALargeBatch(t *testing.T) {
	q := newDefaultQueue(t, 64<<20)
	if c := busyFlow(q, 1, 64, 1<<20)[0]; !q.hasRoom(c, false, wake.NewSignal()) || len(beginAll(q)[0].Records) != 64 {
		t.Error("the queue was full before the batch")
	}
}

func TestAFlowCanGoOnInAnotherQueue(t *testing.T) {
	first, second := newDefaultQueue(t, 8<<20), newDefaultQueue(t, 8<<20)
	flow := busyFlow(first, 2, 8, 1<<20)[0].Flow
	first.empty()
	c := NewCursor(flow, position.Checkpoint{}, NoEnd, func(bool) {})
	second.open(c)
	second.put(c, []*kgo.Record{{}}, 0, nil)
	if batches := beginAll(second); len(batches) != 1 || len(batches[0].Records) != 1 || second.bytes != 0 || second.holders != 0 {
		t.Errorf("%d batches, and %d bytes of %d flows left", len(batches), second.bytes, second.holders)
	}
}
