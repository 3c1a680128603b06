package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"oncesink/config"
	"oncesink/internal/position"
	"oncesink/sink"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/slice"
)

// LetterFilter selects dead letters. Its zero value selects all of a database's,
// which several configurations may share.
type LetterFilter struct {
	// Routes keeps the letters that these routes would write: see LetterSource.Route.
	Routes []config.Route
	// RouteNames keeps the letters that were stored under these names.
	RouteNames []string
	Topics     []string
	// Reason is a code, or part of a reason, in any letter case.
	Reason string
	// Since and Until bound when a record was first rejected. Until is left out.
	Since, Until time.Time
	IDs          []int64
	// LastID, unless it is 0, leaves out the letters that were stored after that one.
	LastID int64
}

// LetterSource is the dead letters of one topic on its way to one table.
type LetterSource struct {
	// Route names the filter's route that reads the topic into the table or, where
	// the table is gone, the one that has the name that the letters were stored under.
	Route  string
	Stream position.Stream
	Count  int64

	table string
	// where selects the source's letters that pass the filter.
	where condition
}

// condition is a WHERE clause with its arguments.
type condition struct {
	terms []string
	args  []any
}

// and returns a narrower condition. In term, each %s stands for an argument.
func (c condition) and(term string, args ...any) condition {
	numbers := make([]any, len(args))
	for i := range args {
		numbers[i] = fmt.Sprint("$", len(c.args)+i+1)
	}
	return condition{append(slices.Clip(c.terms), fmt.Sprintf(term, numbers...)), slices.Concat(c.args, args)}
}

func (c condition) sql() string {
	return " where " + strings.Join(append([]string{"true"}, c.terms...), " and ")
}

// columns is the filter apart from Routes, which takes a look at the catalog.
func (f LetterFilter) columns() (c condition) {
	if len(f.RouteNames) > 0 {
		c = c.and("route = any(%s::text[])", f.RouteNames)
	}
	if len(f.Topics) > 0 {
		c = c.and("topic = any(%s::text[])", f.Topics)
	}
	if f.Reason != "" {
		c = c.and("(lower(code) = lower(%[1]s) or strpos(lower(reason), lower(%[1]s)) > 0)", pg.Storable(f.Reason))
	}
	if !f.Since.IsZero() {
		c = c.and("rejected_at >= %s::timestamptz", f.Since)
	}
	if !f.Until.IsZero() {
		c = c.and("rejected_at < %s::timestamptz", f.Until)
	}
	if len(f.IDs) > 0 {
		c = c.and("id = any(%s::bigint[])", f.IDs)
	}
	if f.LastID > 0 {
		c = c.and("id <= %s::bigint", f.LastID)
	}
	return c
}

// letterCondition returns the whole filter.
func letterCondition(ctx context.Context, db *sink.DB, f LetterFilter) (condition, error) {
	if f.Routes == nil {
		return f.columns(), nil
	}
	sources, err := LetterSources(ctx, db, f)
	return f.columns().ofSources("in", sources), err
}

// ofSources keeps the letters that are "in", or "not in", the sources.
func (c condition) ofSources(operator string, sources []LetterSource) condition {
	return c.and("(table_name, topic) "+operator+" (select * from unnest(%s::text[], %s::text[]))",
		slice.Map(sources, func(s LetterSource) string { return s.table }),
		slice.Map(sources, func(s LetterSource) string { return s.Stream.Topic }))
}

// qualifiedNamesSQL gives names as Table.Name does, and "" for a table that does not exist.
const qualifiedNamesSQL = `
select array(select coalesce((select format('%I.%I', nspname, relname) from pg_class c join pg_namespace n on n.oid = relnamespace
	where c.oid = to_regclass(name)), '') from unnest($1::text[]) with ordinality as given (name, at) order by at)`

// to_regclass would fail on another configuration's table, in a schema that this role may not use.
const letterSourcesSQL = `
select table_name, topic, topic_id, count(*), array_agg(distinct route),
	not exists(select from pg_class c join pg_namespace n on n.oid = relnamespace
		where relkind in ('r', 'p') and format('%%I.%%I', nspname, relname) = table_name)
from oncesink.dead_letters %s group by table_name, topic, topic_id order by min(id)`

// LetterSources groups the letters of the filter's routes, oldest source first.
func LetterSources(ctx context.Context, db *sink.DB, f LetterFilter) (sources []LetterSource, err error) {
	var tables []string
	configured := slice.Map(f.Routes, func(r config.Route) string { return r.Table })
	if err := db.Pool().QueryRow(ctx, qualifiedNamesSQL, configured).Scan(&tables); err != nil {
		return nil, fmt.Errorf("find the routes' tables: %w", err)
	}
	where := f.columns()
	rows, _ := db.Pool().Query(ctx, fmt.Sprintf(letterSourcesSQL, where.sql()), where.args...)
	var s LetterSource
	var names []string
	var gone bool
	_, err = pgx.ForEachRow(rows, []any{&s.table, &s.Stream.Topic, &s.Stream.TopicID, &s.Count, &names, &gone}, func() error {
		for i, r := range f.Routes {
			if r.Matches(s.Stream.Topic) && (tables[i] == s.table || gone && slices.Contains(names, r.Name)) {
				s.Route = r.Name
				s.where = where.and("table_name = %s and topic = %s and topic_id = %s::uuid",
					s.table, s.Stream.Topic, pg.UUID(s.Stream.TopicID))
				sources = append(sources, s)
				break
			}
		}
		return nil
	})
	return sources, readingLetters(err)
}

// readingLetters explains a failed read. Before the first run there is no table, and so no letter.
func readingLetters(err error) error {
	if err == nil || sink.Unmigrated(err) {
		return nil
	}
	return fmt.Errorf("read oncesink.dead_letters: %w", err)
}
