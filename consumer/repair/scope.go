package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/consumer/fetch"
	"oncesink/internal/hold"
	"oncesink/internal/kafka"
	"oncesink/internal/position"
)

// Selection is the part of the routes' topics that a replay or an audit is asked to read.
type Selection struct {
	// To is left out of the range. By default it is the live group's checkpoint.
	From, To Bound
	// Now is the moment from which bounds such as 2h were counted.
	Now time.Time
	// Topics and Partitions select all when they are empty.
	Topics     []string
	Partitions []int32
}

// SelectionError means that a selection does not fit the topics.
type SelectionError struct{ problem string }

func (e *SelectionError) Error() string { return e.problem }

// BadSelection returns a *SelectionError.
func BadSelection(format string, args ...any) error {
	return &SelectionError{fmt.Sprintf(format, args...)}
}

// Scope is a selection in offsets.
type Scope struct {
	Selection Selection `json:"-"`
	// Ranges hold every selected record. Timestamps are in no order within a
	// partition, so where a bound is a time they hold other records too.
	Ranges []fetch.Range `json:"ranges"`
	// OutsideTimes counts the records that were read and passed over for their timestamps.
	OutsideTimes int64 `json:"outside_times"`
	// Removed are offsets that retention has taken from the range. Where the range
	// starts at a time, not all of them need have been in it.
	Removed []fetch.Range `json:"removed_by_retention"`
	// Overtaken is set when retention took some of them after the work had begun.
	Overtaken bool `json:"overtaken_by_retention"`
	// RemovedUnread are offsets that retention has taken from ahead of the live group's checkpoint.
	RemovedUnread []fetch.Range `json:"removed_unread"`
	// BeforeStart counts the offsets that are left out because the group began after them.
	BeforeStart int64 `json:"before_start"`
	// PastCheckpoint counts the offsets that are left out because the group has yet to load them.
	PastCheckpoint int64 `json:"past_checkpoint"`
	// NoCheckpoint lists the topics of which the group has loaded nothing. Their ranges run to the end of the log.
	NoCheckpoint []string `json:"topics_without_checkpoint"`

	// partial is set when the ranges may leave out records that the group has loaded and Kafka still has.
	partial bool
	// gaps is set when offsets that were read held no record.
	gaps bool
	// unread are the offsets that PastCheckpoint counts.
	unread []fetch.Range
	// loaded counts, by topic, the offsets from the live group's origin to its checkpoint, whether Kafka still has them or not.
	loaded map[string]int64
}

// Len returns the number of offsets in the ranges.
func (s *Scope) Len() int64 { return totalLen(s.Ranges) }

// RemovedLen returns the number of offsets that retention has taken from the range.
func (s *Scope) RemovedLen() int64 { return totalLen(s.Removed) }

func totalLen(ranges []fetch.Range) (n int64) {
	for _, r := range ranges {
		n += r.Len()
	}
	return n
}

// looksLikeTime is the least number that may have been meant as a date (20260301) or an epoch.
const looksLikeTime = 10_000_000

// scope resolves a selection. With capped, not even an explicit end passes the live group's checkpoint.
func (c *Repairer) scope(ctx context.Context, sel Selection, capped bool) (*Scope, error) {
	if sel.From.notBefore(sel.To) {
		return nil, BadSelection("the range is empty: --from must come before --to, which is itself left out")
	}
	logs, err := c.SelectedLogs(ctx, sel, sel.From)
	if err != nil {
		return nil, err
	}
	s := &Scope{
		Selection: sel, Ranges: []fetch.Range{}, Removed: []fetch.Range{}, RemovedUnread: []fetch.Range{}, NoCheckpoint: []string{},
		partial: len(sel.Topics) > 0 && fetch.HasPatterns(c.Config.Routes), loaded: map[string]int64{},
	}
	for _, log := range logs {
		if err := c.addTopic(ctx, s, sel, log, capped); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// SelectedLogs returns the selection's topics, having checked that they have its partitions and reach start.
func (c *Repairer) SelectedLogs(ctx context.Context, sel Selection, start Bound) ([]fetch.Log, error) {
	topics, err := c.selectedTopics(ctx, sel)
	if err != nil {
		return nil, err
	}
	logs := make([]fetch.Log, len(topics))
	var highest int64
	for i, topic := range topics {
		if logs[i], err = fetch.ReadWholeLog(ctx, c.Client(), topic); err != nil {
			return nil, err
		}
		for id, p := range logs[i].Partitions {
			if sel.Has(id) {
				highest = max(highest, p.HighWatermark)
			}
		}
	}
	for _, id := range sel.Partitions {
		if !slices.ContainsFunc(logs, func(log fetch.Log) bool { return 0 <= id && id < log.Count }) {
			return nil, BadSelection("there is no partition %d in %s", id, strings.Join(topics, ", "))
		}
	}
	for _, b := range []Bound{sel.From, sel.To} {
		if b.kind == boundOffset && b.offset > highest && (b == start || b.offset >= looksLikeTime) {
			return nil, BadSelection("a number is an offset, and no partition has reached %d (the highest ends at %d); "+
				"write a time as 2026-03-01T09:30:00Z", b.offset, highest)
		}
	}
	return logs, nil
}

// Has reports whether the selection includes a partition.
func (sel Selection) Has(partition int32) bool {
	return len(sel.Partitions) == 0 || slices.Contains(sel.Partitions, partition)
}

// includes reports whether a record's timestamp lies within the bounds that are times.
func (sel Selection) includes(timestamp time.Time) bool {
	tooEarly := sel.From.IsTime() && timestamp.Before(sel.From.time)
	tooLate := sel.To.IsTime() && !timestamp.Before(sel.To.time)
	return !tooEarly && !tooLate
}

// asOf returns the selection as it was understood at another moment.
func (sel Selection) asOf(then time.Time) Selection {
	sel.From, sel.To, sel.Now = sel.From.asOf(then), sel.To.asOf(then), then
	return sel
}

// narrowed reports whether the selection left out records that Kafka has. It is final once the scope has been read.
func (s *Scope) narrowed() bool { return s.partial || s.OutsideTimes > 0 }

func (c *Repairer) selectedTopics(ctx context.Context, sel Selection) ([]string, error) {
	if err := c.reader.Ping(ctx); err != nil {
		return nil, hold.Blame(hold.Kafka, err)
	}
	if len(sel.Topics) > 0 {
		return slices.Compact(slices.Sorted(slices.Values(sel.Topics))), nil
	}
	topics, missing, err := c.reader.Topics(ctx)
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

func (c *Repairer) addTopic(ctx context.Context, s *Scope, sel Selection, log fetch.Log, capped bool) error {
	loaded, err := c.loaded(ctx, log)
	if err != nil {
		return err
	}
	if len(loaded) == 0 {
		s.NoCheckpoint = append(s.NoCheckpoint, log.Name)
	}
	from, err := c.offsetsAt(ctx, log, sel.From, false)
	if err != nil {
		return err
	}
	to, err := c.offsetsAt(ctx, log, sel.To, true)
	if err != nil {
		return err
	}
	for id := range log.Count {
		held := log.Partitions[id]
		checkpoint, placed := loaded[id]
		if !sel.Has(id) {
			s.partial = s.partial || held.End > 0
			continue
		}
		if placed && checkpoint.Offset < held.Start {
			s.RemovedUnread = append(s.RemovedUnread, fetch.Range{Topic: log.Name, TopicID: log.ID, Partition: id, From: checkpoint.Offset, To: held.Start})
		}
		s.loaded[log.Name] += max(checkpoint.Offset-checkpoint.Origin.Offset, 0)
		rg := fetch.Range{Topic: log.Name, TopicID: log.ID, Partition: id, From: from[id], To: min(to[id], held.End)}
		if sel.From.kind == boundDefault && c.Config.Kafka.Start != (config.Start{}) {
			rg.From = checkpoint.Origin.Offset
			s.BeforeStart += max(min(rg.From, rg.To)-held.Start, 0)
		}
		if rg.From < held.Start {
			if gone := (fetch.Range{Topic: log.Name, TopicID: log.ID, Partition: id, From: rg.From, To: min(held.Start, rg.To)}); gone.Len() > 0 {
				s.Removed = append(s.Removed, gone)
			}
			rg.From = held.Start
		}
		if len(loaded) > 0 && (capped || sel.To.kind == boundDefault) {
			if unread := (fetch.Range{Topic: log.Name, TopicID: log.ID, Partition: id, From: max(rg.From, checkpoint.Offset), To: rg.To}); unread.Len() > 0 {
				s.unread = append(s.unread, unread)
				s.PastCheckpoint += unread.Len()
			}
			rg.To = min(rg.To, checkpoint.Offset)
		}
		s.partial = s.partial || rg.From > held.Start || rg.To < min(checkpoint.Offset, held.End)
		rg.To = max(rg.To, rg.From)
		s.Ranges = append(s.Ranges, rg)
	}
	return nil
}

// offsetsAt returns a bound's offset in each partition. A start that may lie
// before the oldest record is 0. An end that is a time is the end of the log:
// a record from before that time can follow any number of later ones.
func (c *Repairer) offsetsAt(ctx context.Context, log fetch.Log, b Bound, isEnd bool) (map[int32]int64, error) {
	at := config.Start{Latest: b.kind == boundLatest || isEnd && b.kind != boundEarliest}
	if !isEnd && b.time.UnixMilli() > 0 { // to a broker, a negative time is a code
		at.Time = b.time
	}
	offsets, err := log.StartOffsets(ctx, c.Client(), at)
	for id, offset := range offsets {
		if b.kind == boundOffset {
			offsets[id] = b.offset
		} else if !isEnd && offset == log.Partitions[id].Start {
			offsets[id] = 0
		}
	}
	return offsets, err
}

// loaded returns how far the live group has come in each partition: the lowest
// of its tables' checkpoints or, where they have none, its commit in Kafka.
func (c *Repairer) loaded(ctx context.Context, log fetch.Log) (map[int32]position.Checkpoint, error) {
	stream, err := c.Stream(ctx, log)
	if err != nil {
		return nil, err
	}
	stored, err := c.Checkpoints(ctx, stream)
	if err != nil {
		return nil, err
	}
	loaded := map[int32]position.Checkpoint{}
	for id := range stored.Latest {
		if lowest, found := stored.Lowest(id); found {
			loaded[id] = lowest
		}
	}
	if len(loaded) > 0 {
		return loaded, nil
	}
	commits, err := kafka.ReadCommits(ctx, c.Client(), stream.Group, log.Name)
	for id, commit := range commits {
		if commit.MadeOn(stream) {
			loaded[id] = position.Checkpoint{Partition: id, Origin: commit.Origin, Position: commit.Position}
		}
	}
	return loaded, err
}

// Target returns the offset that a bound stands for in each partition, within the log. A time stands for the first record not before it.
func (c *Repairer) Target(ctx context.Context, log fetch.Log, b Bound) (map[int32]int64, error) {
	offsets, err := c.offsetsAt(ctx, log, b, false)
	for id, offset := range offsets {
		offsets[id] = min(max(offset, log.Partitions[id].Start), log.Partitions[id].End)
	}
	return offsets, err
}

// Client returns the client for questions to the brokers. It is in no group.
func (c *Repairer) Client() *kgo.Client { return c.reader.Client() }
