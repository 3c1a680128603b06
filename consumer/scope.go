package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"oncesink/config"
	"oncesink/sink"
)

// Selection is the part of the routes' topics that a replay or an audit is asked to read.
type Selection struct {
	// To is left out of the range. By default it is the live group's checkpoint.
	From, To Bound
	// Topics and Partitions select all when they are empty.
	Topics     []string
	Partitions []int32
}

// SelectionError means that a selection does not fit the topics.
type SelectionError struct{ problem string }

func (e *SelectionError) Error() string { return e.problem }

func badSelection(format string, args ...any) error {
	return &SelectionError{fmt.Sprintf(format, args...)}
}

// Scope is a selection in offsets.
type Scope struct {
	Ranges []Range `json:"ranges"`
	// Removed are offsets that retention has taken from the range. Where the range
	// starts at a time, not all of them need have been in it.
	Removed []Range `json:"removed_by_retention"`
	// BeforeStart counts the offsets that are left out because the group began after them.
	BeforeStart int64 `json:"before_start"`
	// PastCheckpoint counts the offsets that are left out because the group has yet to load them.
	PastCheckpoint int64 `json:"past_checkpoint"`
	// NoCheckpoint lists the topics of which the group has loaded nothing. Their ranges run to the end of the log.
	NoCheckpoint []string `json:"topics_without_checkpoint"`
}

// Len returns the number of offsets in the ranges.
func (s *Scope) Len() (n int64) {
	for _, r := range s.Ranges {
		n += r.Len()
	}
	return n
}

// looksLikeTime is the least number that may have been meant as a date (20260301) or an epoch.
const looksLikeTime = 10_000_000

// scope resolves a selection. With capped, not even an explicit end passes the live group's checkpoint.
func (r *Reader) scope(ctx context.Context, sel Selection, capped bool) (*Scope, error) {
	if sel.From.notBefore(sel.To) {
		return nil, badSelection("the range is empty: --from must come before --to, which is itself left out")
	}
	topics, err := r.selectedTopics(ctx, sel)
	if err != nil {
		return nil, err
	}
	s := &Scope{Ranges: []Range{}, Removed: []Range{}, NoCheckpoint: []string{}}
	var highest int64
	for _, topic := range topics {
		log, err := readWholeLog(ctx, r.client, topic)
		if err != nil {
			return nil, err
		}
		if err := r.addTopic(ctx, s, sel, log, capped); err != nil {
			return nil, err
		}
		for id, p := range log.partitions {
			if sel.has(id) {
				highest = max(highest, p.highWatermark)
			}
		}
	}
	for _, id := range sel.Partitions {
		if !slices.ContainsFunc(s.Ranges, func(r Range) bool { return r.Partition == id }) {
			return nil, badSelection("there is no partition %d in %s", id, strings.Join(topics, ", "))
		}
	}
	for _, b := range []Bound{sel.From, sel.To} {
		if b.kind == boundOffset && b.offset > highest && (b == sel.From || b.offset >= looksLikeTime) {
			return nil, badSelection("a number is an offset, and no partition has reached %d (the highest ends at %d); write a time as 2026-03-01T09:30:00Z",
				b.offset, highest)
		}
	}
	return s, nil
}

func (sel Selection) has(partition int32) bool {
	return len(sel.Partitions) == 0 || slices.Contains(sel.Partitions, partition)
}

func (r *Reader) selectedTopics(ctx context.Context, sel Selection) ([]string, error) {
	if err := r.Ping(ctx); err != nil {
		return nil, blame(Kafka, err)
	}
	if len(sel.Topics) > 0 {
		return slices.Compact(slices.Sorted(slices.Values(sel.Topics))), nil
	}
	topics, missing, err := r.consumer.listTopics(ctx, r.client)
	switch {
	case err != nil:
		return nil, err
	case len(missing) > 0:
		return nil, fmt.Errorf("there is no topic %s in Kafka; choose the others with --route", strings.Join(missing, ", "))
	case len(topics) == 0:
		return nil, errors.New("no topic matches the routes' patterns")
	}
	return topics, nil
}

func (r *Reader) addTopic(ctx context.Context, s *Scope, sel Selection, log topicLog, capped bool) error {
	loaded, err := r.loaded(ctx, log)
	if err != nil {
		return err
	}
	if len(loaded) == 0 {
		s.NoCheckpoint = append(s.NoCheckpoint, log.name)
	}
	from, err := r.offsetsAt(ctx, log, sel.From, false)
	if err != nil {
		return err
	}
	to, err := r.offsetsAt(ctx, log, sel.To, true)
	if err != nil {
		return err
	}
	for id := range log.count {
		if !sel.has(id) {
			continue
		}
		held := log.partitions[id]
		rg := Range{log.name, log.id, id, from[id], min(to[id], held.end)}
		if sel.From.kind == boundDefault && r.consumer.cfg.Kafka.Start != (config.Start{}) {
			rg.From = loaded[id].Origin.Offset
			s.BeforeStart += max(min(rg.From, rg.To)-held.start, 0)
		}
		if rg.From < held.start {
			if gone := (Range{log.name, log.id, id, rg.From, min(held.start, rg.To)}); gone.Len() > 0 {
				s.Removed = append(s.Removed, gone)
			}
			rg.From = held.start
		}
		if wanted := rg.Len(); len(loaded) > 0 && (capped || sel.To.kind == boundDefault) {
			rg.To = min(rg.To, loaded[id].Offset)
			s.PastCheckpoint += wanted - rg.Len()
		}
		rg.To = max(rg.To, rg.From)
		s.Ranges = append(s.Ranges, rg)
	}
	return nil
}

// offsetsAt returns a bound's offset in each partition. A start that may lie
// before the oldest record is 0.
func (r *Reader) offsetsAt(ctx context.Context, log topicLog, b Bound, isEnd bool) (map[int32]int64, error) {
	latest := b.kind == boundLatest || b.kind == boundDefault && isEnd
	offsets, err := log.startOffsets(ctx, r.client, config.Start{Latest: latest, Time: b.time})
	for id, offset := range offsets {
		if b.kind == boundOffset {
			offsets[id] = b.offset
		} else if !isEnd && offset == log.partitions[id].start {
			offsets[id] = 0
		}
	}
	return offsets, err
}

// loaded returns how far the live group has come in each partition: the lowest
// of its tables' checkpoints or, where they have none, its commit in Kafka.
func (r *Reader) loaded(ctx context.Context, log topicLog) (map[int32]sink.Checkpoint, error) {
	c := r.consumer
	stream := c.stream(log)
	stored, err := c.db.Checkpoints(ctx, stream, currentTables(c.routesOf(log.name)))
	if err != nil && !sink.Unmigrated(err) {
		return nil, blame(Postgres, err)
	}
	loaded := map[int32]sink.Checkpoint{}
	for _, table := range stored.Tables {
		for id, checkpoint := range table {
			if lowest, ok := loaded[id]; !ok || checkpoint.Offset < lowest.Offset {
				loaded[id] = checkpoint
			}
		}
	}
	if len(loaded) > 0 {
		return loaded, nil
	}
	commits, err := readCommits(ctx, r.client, stream.Group, log.name)
	for id := range commits {
		if commit, ok := (facts{log: log, commits: commits}).commit(id); ok {
			loaded[id] = sink.Checkpoint{Partition: id, Origin: commit.origin, Position: commit.Position}
		}
	}
	return loaded, err
}
