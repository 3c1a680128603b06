package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"oncesink/config"
	"oncesink/internal/decode"
	"oncesink/internal/mapping"
	"oncesink/internal/row"
	"oncesink/internal/ui"
	"oncesink/sink"
	"oncesink/sink/admin"
	"oncesink/sink/catalog"
)

// Sample is what would become of some of a route's records in an empty table.
type Sample struct {
	Route      string `json:"route"`
	Records    int    `json:"records"`
	Rows       int    `json:"rows"`
	Duplicates int    `json:"duplicates"`
	// Updates and Deletes count only under keep: last.
	Updates     int `json:"updates,omitempty"`
	Deletes     int `json:"deletes,omitempty"`
	DeadLetters int `json:"dead_letters"`
	Skipped     int `json:"skipped"`
	// Different counts the duplicates that are not the same as their key's first record.
	Different int `json:"different_duplicates"`
	// Unmapped names the fields that fill no column, in alphabetical order.
	Unmapped []string `json:"unmapped_fields"`
	// Unmatched lists the configured sources that no record has.
	Unmatched []mapping.Unmatched `json:"unmatched_sources"`
	// Columns starts with the key's.
	Columns  []string `json:"columns"`
	Shown    []Record `json:"shown_rows"`
	Rejected []Record `json:"shown_dead_letters"`
}

// Record is a record as a row or as a dead letter.
type Record struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	// Row leaves out the columns that take their defaults.
	Row    map[string]*string `json:"row,omitempty"`
	Reason string             `json:"reason,omitempty"`
}

func recordOf(r *kgo.Record) Record {
	return Record{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset}
}

func (c *checker) checkRoute(ctx context.Context, route config.Route) {
	on := c.on("route " + route.Name)
	var readable []string
	if c.reader != nil {
		readable = c.checkTopics(ctx, on, route)
	}
	t := trial{on: on, route: route, show: c.opts.Show, Sample: Sample{Route: route.Name, Unmapped: []string{}, Shown: []Record{}, Rejected: []Record{}}}
	decoder, err := decode.NewDecoder(route, c.cfg.Limits, c.registry)
	if on.passes(err) && c.db != nil {
		t.table = c.checkTable(ctx, on, route)
	}
	if t.table != nil {
		if t.plan, err = mapping.NewPlan(route, t.table.RowColumns(), decoder, t.drop); err != nil {
			on.passes(t.table.Unplannable(err))
		}
	}
	if t.plan == nil || len(readable) == 0 {
		on.add(Warning, "", "no records were tried, since that needs both the topic and the table")
		return
	}
	topicIDs, err := c.topicIDs(ctx, readable)
	if !on.passes(err) {
		return
	}
	records, err := c.reader.Sample(ctx, readable, c.opts.Sample)
	if on.passes(err) && on.passes(t.try(ctx, c.db, records, topicIDs)) {
		t.judge()
		c.Samples = append(c.Samples, t.Sample)
	}
}

func (c *checker) topicIDs(ctx context.Context, topics []string) (map[string][16]byte, error) {
	ids := map[string][16]byte{}
	for _, topic := range topics {
		ranges, err := c.reader.Ranges(ctx, topic)
		if err != nil {
			return nil, err
		}
		for _, r := range ranges {
			ids[topic] = r.TopicID
		}
	}
	return ids, nil
}

// checkTopics returns the route's topics that can be read.
func (c *checker) checkTopics(ctx context.Context, on subject, route config.Route) []string {
	topics := []string{route.Topic}
	if route.TopicPattern != nil {
		if topics = slices.DeleteFunc(slices.Clone(c.topics), func(name string) bool { return !route.Matches(name) }); len(topics) == 0 {
			on.add(Warning, "", "topic_pattern matches no topic that the user may see; it must match a whole name")
		}
	}
	topics = slices.DeleteFunc(topics, func(name string) bool { return !c.checkTopic(ctx, on, name, kmsg.ACLOperationRead) })
	if route.Outcomes != nil {
		c.checkTopic(ctx, on, route.Outcomes.Topic, kmsg.ACLOperationWrite)
	}
	if route.DeadLetterTopic != "" {
		c.checkTopic(ctx, on, route.DeadLetterTopic, kmsg.ACLOperationWrite)
	}
	return topics
}

// trial takes a sample through a route's plan.
type trial struct {
	Sample
	on    subject
	route config.Route
	table *catalog.Table
	plan  *mapping.Plan
	show  int
	// reasons are those of the dead letters that are shown; each is shown once.
	reasons []string
	// conflict describes the first duplicate that differs.
	conflict string
	// lacked is a column that a change needs a stored row for.
	lacked string
}

func (t *trial) try(ctx context.Context, db *sink.DB, records []*kgo.Record, topicIDs map[string][16]byte) error {
	t.Records = len(records)
	for _, column := range t.plan.Columns {
		if column.Name != row.PositionColumn {
			t.Columns = append(t.Columns, column.Name)
		}
	}
	encoder := t.plan.NewEncoder()
	var changes []sink.Change
	for _, record := range records {
		encoder.SetTopicID(topicIDs[record.Topic])
		r, err := encoder.Append(ctx, nil, record)
		switch _, rejected := errors.AsType[*decode.RejectError](err); {
		case err == nil && encoder.Effect() != nil && encoder.Effect().Op != row.Upsert:
			t.Deletes++
		case err == nil && t.lackedColumn(encoder.Effect()) != "":
			t.Updates++
			t.lacked = t.lackedColumn(encoder.Effect())
		case err == nil:
			changes = append(changes, sink.Change{Effect: encoder.Effect(), Record: record, Row: r})
		case rejected:
			t.reject(record, err.Error())
		case errors.Is(err, decode.ErrSkip):
			t.Skipped++
		default:
			return fmt.Errorf("decode the sample: %w", err)
		}
	}
	t.Unmatched = append([]mapping.Unmatched{}, t.plan.Unmatched()...)
	rows := make([]row.Row, len(changes))
	for i, change := range changes {
		rows[i] = change.Row
	}
	previews, err := admin.PreviewRows(ctx, db, t.table, t.plan.Layout(), rows)
	if err != nil {
		return fmt.Errorf("try the sample's rows: %w", err)
	}
	for i, p := range previews {
		switch {
		case p.Rejection != "":
			t.reject(changes[i].Record, p.Rejection)
		case p.First == i:
			t.accept(changes[i], p)
		case t.table.KeepLast != nil:
			t.Updates++
		default:
			t.repeat(changes[i].Record, p, changes[p.First].Record, previews[p.First])
		}
	}
	return nil
}

// lackedColumn names a column for want of which a change could only update a row, or returns "".
func (t *trial) lackedColumn(e *row.Effect) string {
	if e == nil {
		return ""
	}
	for i, field := range t.plan.Columns {
		c := catalog.ColumnNamed(t.table.Columns, field.Name)
		if c.NotNull && !c.HasDefault && !c.Key && !e.Sets[i] && c.Name != row.PositionColumn {
			return c.Name
		}
	}
	return e.Unchanged
}

func (t *trial) drop(field string) {
	if at, known := slices.BinarySearch(t.Unmapped, field); !known {
		t.Unmapped = slices.Insert(t.Unmapped, at, field)
	}
}

func (t *trial) reject(record *kgo.Record, reason string) {
	if t.DeadLetters++; len(t.Rejected) < t.show && !slices.Contains(t.reasons, reason) {
		shown := recordOf(record)
		shown.Reason = reason
		t.Rejected, t.reasons = append(t.Rejected, shown), append(t.reasons, reason)
	}
}

func (t *trial) accept(change sink.Change, p admin.Preview) {
	if t.Rows++; len(t.Shown) >= t.show {
		return
	}
	shown, r := recordOf(change.Record), change.Row
	shown.Row = map[string]*string{}
	for i, name := range t.Columns {
		var cell row.Cell
		if cell, r = r.Next(); !cell.IsDefault() {
			shown.Row[name] = p.Values[i]
		}
	}
	t.Shown = append(t.Shown, shown)
}

func (t *trial) repeat(record *kgo.Record, p admin.Preview, first *kgo.Record, kept admin.Preview) {
	t.Duplicates++
	var key, differs []string
	for i, name := range t.Columns {
		a, b := p.Values[i], kept.Values[i]
		if i < t.plan.KeyColumns {
			key = append(key, name+"="+ui.Shorten(*b, 60))
		} else if a != b && (a == nil || b == nil || *a != *b) && !strings.HasPrefix(t.route.Columns[name].From, "kafka.") {
			differs = append(differs, name)
		}
	}
	if len(differs) == 0 {
		return
	}
	if t.Different++; t.conflict == "" {
		t.conflict = fmt.Sprintf("%s differs in %s between partition %d offset %d and partition %d offset %d",
			strings.Join(key, ", "), ui.Shorten(strings.Join(differs, ", "), 120), first.Partition, first.Offset, record.Partition, record.Offset)
	}
}

func (t *trial) judge() {
	switch {
	case t.Records == 0:
		t.on.add(Warning, "", "there are no records yet, so the mapping is untried")
	case t.DeadLetters > 0 && t.Rows+t.Updates == 0:
		t.on.add(Failure, "", "no record of the sample would become a row; the dead letters' reasons say why")
	default:
		others := " and " + ui.Plural(t.Duplicates, "duplicate")
		if t.table.KeepLast != nil {
			others = fmt.Sprintf(", %s and %s", ui.Plural(t.Updates, "update"), ui.Plural(t.Deletes, "delete"))
		}
		t.on.ok("%s would give %s%s", ui.Plural(t.Records, "sample record"), ui.Plural(t.Rows, "row"), others)
		if t.DeadLetters > 0 {
			t.on.add(Warning, "", "the sample would give %s", ui.Plural(t.DeadLetters, "dead letter"))
		}
	}
	if t.Rows == 0 && t.lacked != "" {
		t.on.add(Warning, "", "no record of the sample could make a row: one has no value for column %s, for instance. "+
			"Such records update a stored row, and are dead letters where there is none.", t.lacked)
	}
	if t.Different > 0 {
		t.on.add(Warning, "", "records share a key but differ (%s): %s.\nOnly the first is stored. Unless these are retries, the key needs another column.",
			ui.Plural(t.Different, "duplicate"), t.conflict)
	}
	for _, u := range t.Unmatched {
		t.on.add(Warning, "", "%s", DescribeUnmatched(u))
	}
	if len(t.Unmapped) > 0 {
		t.on.add(Warning, "", "these fields fill no column, and are dropped: %s", ui.Shorten(strings.Join(t.Unmapped, ", "), 300))
	}
}

// DescribeUnmatched says which source was never found, in text that is safe on a terminal.
func DescribeUnmatched(u mapping.Unmatched) string {
	const width = 100
	text := fmt.Sprintf("column %s: %s was found in 0 of %s",
		ui.Shorten(u.Column, width), ui.Shorten(u.Source, width), ui.Plural(u.Records, "record"))
	if u.Nearest != "" {
		text += "; the nearest name is " + ui.Shorten(u.Nearest, width)
	}
	return text
}
