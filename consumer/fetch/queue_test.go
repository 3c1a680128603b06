package fetch

import (
	"errors"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"oncesink/config"
	"oncesink/internal/position"
	"oncesink/internal/wake"
)

// queueModel drives a queue as the fetcher and the writers do, one step at a time.
type queueModel struct {
	queue      *queue
	cursors    []*Cursor
	unfinished []*Batch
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
	m.queue.mu.Lock()
	defer m.queue.mu.Unlock()
	cursors := m.queue.pick()
	if cursors == nil {
		return false
	}
	b := m.queue.cut(cursors)
	size := 0
	for _, r := range b.Records[:max(0, len(b.Records)-1)] {
		size += payloadSize(r)
	}
	if limits := m.queue.limits; len(b.Records) > limits.MaxRecords || size >= int(limits.MaxBytes) {
		t.Fatalf("a batch has %d records, and %d bytes before its last", len(b.Records), size)
	}
	m.unfinished = append(m.unfinished, b)
	return true
}

// finish ends any batch that is free to end, as Postgres would: by compare-and-set.
func (m *queueModel) finish(t *rapid.T, err error) {
	free := slices.DeleteFunc(slices.Clone(m.unfinished), func(b *Batch) bool { return slices.Contains(m.unfinished, b.previous) })
	if len(free) == 0 {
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
	bytes := 0
	for p, c := range m.cursors {
		below, _ := slices.BinarySearch(m.fetched[p], c.Stored.Offset)
		if !slices.Equal(m.stored[p], m.fetched[p][:below]) {
			t.Fatalf("partition %d is at %d with %v stored of %v", p, c.Stored.Offset, m.stored[p], m.fetched[p])
		}
		if c.Unfinished > 2 {
			t.Fatalf("partition %d has %d unfinished batches", p, c.Unfinished)
		}
		for _, r := range c.waiting {
			bytes += payloadSize(r) + recordOverhead
		}
	}
	if bytes != m.queue.bytes {
		t.Fatalf("the queue counts %d bytes and holds %d", m.queue.bytes, bytes)
	}
}

func TestQueueStoresEachPartitionInOrderAndWithinBounds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(1, 4).Draw(t, "partitions")
		limits := config.Batch{MaxRecords: rapid.IntRange(1, 16).Draw(t, "max records"), MaxBytes: 100}
		m := &queueModel{queue: newQueue(limits), next: make([]int64, n), fetched: make([][]int64, n), stored: make([][]int64, n)}
		defer m.queue.close()
		flows := []*Flow{{}, {}}
		for p := range n {
			flow := flows[rapid.IntRange(0, 1).Draw(t, "flow")]
			end := rapid.SampledFrom([]int64{NoEnd, NoEnd, 7, 40}).Draw(t, "end")
			m.cursors = append(m.cursors, NewCursor(flow, position.Checkpoint{Partition: int32(p)}, end, func(bool) {}))
		}
		t.Repeat(map[string]func(*rapid.T){
			"":      m.check,
			"fetch": m.fetch,
			"gap":   m.crossGap,
			"take":  func(t *rapid.T) { m.take(t) },
			"finish": func(t *rapid.T) {
				m.finish(t, rapid.SampledFrom([]error{nil, nil, nil, nil, nil, errors.ErrUnsupported}).Draw(t, "error"))
			},
		})
		for m.take(t) || len(m.unfinished) > 0 {
			m.finish(t, nil)
		}
		m.check(t)
		for p, c := range m.cursors {
			if want := min(m.next[p], c.End); c.Cause == nil && (c.Stored.Offset != want || c.Stopped != (want == c.End)) {
				t.Fatalf("partition %d rests at %+v, want offset %d of %d", p, c.CursorState, want, c.End)
			}
		}
	})
}

func TestFullQueueHasRoomAgainWhenItsCursorStops(t *testing.T) {
	q := newQueue(config.Batch{MaxRecords: 1, MaxBytes: 1})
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
