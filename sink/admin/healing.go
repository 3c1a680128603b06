package admin

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"oncesink/config"
	"oncesink/internal/position"
	"oncesink/sink"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/slice"
)

// Schedule says when a group tries the dead letters of its tables again. It is kept with the
// letters, so any member may take any that are due, and an index finds them however many others there are.
//
// A letter that another row's change can mend waits as long as it has waited so far, from a second up to ten minutes.
// Any letter that blames Postgres or a column is also due once after its table's definition has changed.
type Schedule struct {
	DB    *sink.DB
	Group string
}

const (
	waitsSQL = `(code = '23503' or retry_at is not null)`
	dueAtSQL = `coalesce(retry_at, rejected_at)`
)

// The digest is made of names and texts, which a restore keeps. Reading it takes no lock on any table.
const noteDefinitionsSQL = `
insert into oncesink.table_definitions as known (table_name, digest)
select name, digest from unnest($1::text[], $2::oid[]) as given (name, root), lateral (
	with recursive tree as (select root as relid union select inhrelid from tree join pg_inherits on inhparent = relid),
	types as (
		select atttypid as type from pg_attribute where attrelid = root and attnum > 0
		union select unnest(array[typbasetype, typelem]) from types join pg_type on oid = type)
	select md5(concat(
		array(select concat(relname, relrowsecurity, regexp_replace(relpartbound::text, ':location \S+', '', 'g'))
			from tree join pg_class on oid = relid order by 1),
		array(select concat(attname, format_type(atttypid, atttypmod), attnotnull, atthasdef, attidentity, attgenerated)
			from pg_attribute where attrelid = root and attnum > 0 and not attisdropped order by attnum),
		array(select regexp_replace(adbin::text, ':location \S+', '', 'g') from pg_attrdef where adrelid = root order by adnum),
		array(select concat(conname, contype, conkey, regexp_replace(conbin::text, ':location \S+', '', 'g')) from pg_constraint
			where conislocal and (conrelid = any(array(select relid from tree)) or contypid = any(array(select type from types where type <> 0)))
			order by 1),
		array(select concat(typname, typnotnull) from types join pg_type on oid = type order by 1),
		array(select enumlabel from types join pg_enum on enumtypid = type order by 1),
		array(select concat(relname, indisunique, indkey, regexp_replace(concat(indexprs, indpred), ':location \S+', '', 'g'))
			from tree join pg_index on indrelid = relid join pg_class on oid = indexrelid where not relispartition order by 1),
		array(select concat(tgname, tgenabled, tgtype, tgargs, md5(prosrc), regexp_replace(tgqual::text, ':location \S+', '', 'g'))
			from tree join pg_trigger on tgrelid = relid join pg_proc p on p.oid = tgfoid
			where not tgisinternal and tgparentid = 0 order by 1),
		array(select concat(polname, regexp_replace(concat(polqual, polwithcheck), ':location \S+', '', 'g'))
			from pg_policy where polrelid = root order by 1))) as digest
) as present
where exists(select from pg_class where oid = root)
	and digest is distinct from (select digest from oncesink.table_definitions where table_name = name)
order by name
on conflict (table_name) do update set (digest, changed_at, scheduled_up_to) = (excluded.digest, now(), 0)
where known.digest <> excluded.digest`

// scheduleSQL makes the next run of letters due for one changed table. A write that began before the change
// may yet commit letters, so it waits for the role's older transactions, as long as a write can last.
const scheduleSQL = `
with changed as (
	select table_name, changed_at, scheduled_up_to from oncesink.table_definitions
	where table_name = any($1::text[]) and scheduled_up_to is not null and (changed_at < now() - make_interval(secs => $2::float8)
		or not exists(select from pg_stat_activity where usename = session_user and datname = current_database()
			and backend_xid is not null and xact_start < changed_at))
	limit 1 for update skip locked
), run as (
	select max(id) as last from changed, lateral (select id from oncesink.dead_letters where id > scheduled_up_to order by id limit 20000) ids
), due as (
	update oncesink.dead_letters letter set retry_at = now() from changed, run
	where id > scheduled_up_to and id <= last and letter.table_name = changed.table_name and rejected_at < changed_at
		and (code <> 'decode' or column_name <> '')
)
update oncesink.table_definitions known set scheduled_up_to = last from changed, run where known.table_name = changed.table_name`

// NoteDefinitions records which of the tables have changed.
func (s Schedule) NoteDefinitions(ctx context.Context, tables []*catalog.Table) error {
	names, oids := namesOf(tables), slice.Map(tables, func(t *catalog.Table) uint32 { return t.OID })
	return s.exec(ctx, noteDefinitionsSQL, names, oids)
}

// FollowChanges makes a bounded number of the changed tables' letters due, and reports whether any table has more.
func (s Schedule) FollowChanges(ctx context.Context, tables []*catalog.Table) (more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.DB.Timeout())
	defer cancel()
	err = s.DB.Pool().QueryRow(ctx, `select exists(select from oncesink.table_definitions
		where table_name = any($1::text[]) and scheduled_up_to is not null)`, namesOf(tables)).Scan(&more)
	if err != nil || !more {
		return false, scheduling(err)
	}
	return true, s.exec(ctx, scheduleSQL, namesOf(tables), s.DB.Timeout().Seconds())
}

// Due names letters of one table and topic, of which some are due.
type Due struct {
	Table  string
	Stream position.Stream
}

// Due finds the letters that are due among those of the tables, from topics that the group has read into them.
// permitted is false where the role may not remove a letter.
func (s Schedule) Due(ctx context.Context, tables []*catalog.Table) (due []Due, permitted bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.DB.Timeout())
	defer cancel()
	rows, _ := s.DB.Pool().Query(ctx, `select table_name, topic, topic_id, has_table_privilege('oncesink.dead_letters', 'delete')
		from (select distinct table_name, topic, topic_id from oncesink.checkpoints where consumer_group = $1 and table_name = any($2::text[])) c,
		lateral (select from oncesink.dead_letters where (table_name, topic, topic_id) = (c.table_name, c.topic, c.topic_id)
			and `+waitsSQL+` and `+dueAtSQL+` <= now() order by `+dueAtSQL+` limit 1) as first order by 1, 2`, s.Group, namesOf(tables))
	d := Due{Stream: position.Stream{Group: s.Group}}
	_, err = pgx.ForEachRow(rows, []any{&d.Table, &d.Stream.Topic, &d.Stream.TopicID, &permitted}, func() error {
		due = append(due, d)
		return nil
	})
	return due, permitted, scheduling(err)
}

// Hasten makes every letter of the tables due that waits for its time.
func (s Schedule) Hasten(ctx context.Context, tables []*catalog.Table) error {
	return s.exec(ctx, `update oncesink.dead_letters set retry_at = now() where id in (select id from oncesink.dead_letters
		where table_name = any($1::text[]) and retry_at > now() for update skip locked)`, namesOf(tables))
}

// takeSQL keeps the letters from other members for as long as a write can last.
const takeSQL = `
with due as (
	select id, ` + dueAtSQL + ` as due_at, ` + letterSizeSQL + ` as size from oncesink.dead_letters
	where (table_name, topic, topic_id) = ($1, $2, $3::uuid) and ` + waitsSQL + ` and ` + dueAtSQL + ` <= $4::timestamptz
	order by ` + dueAtSQL + ` limit $5 for update skip locked
), taken as (
	update oncesink.dead_letters set retry_at = $7::timestamptz
	where id in (select id from (select id, sum(size) over (order by due_at, id) - size as before from due) sized where before < $6) returning *
)
select ` + letterColumnsSQL + payloadSQL + ` from taken order by kafka_partition, kafka_offset, leader_epoch`

// Taken is a batch of letters that one member is trying.
type Taken struct {
	Letters []sink.Letter
	until   time.Time
}

// Now returns the database's time, by which letters are due.
func (s Schedule) Now(ctx context.Context) (now time.Time, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.DB.Timeout())
	defer cancel()
	err = s.DB.Pool().QueryRow(ctx, "select now()").Scan(&now)
	return now, scheduling(err)
}

// Take returns a batch of the letters that were due at a time, or now if that is zero, in offset order.
func (s Schedule) Take(ctx context.Context, d Due, at time.Time, limits config.Batch) (t Taken, err error) {
	now, err := s.Now(ctx)
	if err != nil {
		return t, err
	}
	at, t.until = cmp.Or(at, now), now.Add(s.DB.Timeout())
	ctx, cancel := context.WithTimeout(ctx, s.DB.Timeout())
	defer cancel()
	t.Letters, err = queryLetters(ctx, s.DB, takeSQL,
		d.Table, d.Stream.Topic, pg.UUID(d.Stream.TopicID), at, limits.MaxRecords, int64(limits.MaxBytes), t.until)
	return t, err
}

// PutBack gives those of the letters that were rejected again their next time, unless a change has made them due meanwhile.
func (s Schedule) PutBack(ctx context.Context, table *catalog.Table, t Taken) error {
	return s.exec(ctx, `update oncesink.dead_letters
		set retry_at = case when code = any($3::text[]) then now() + least(greatest(now() - rejected_at, '1 second'), '10 minutes') end
		where id = any($1::bigint[]) and retry_at = $2::timestamptz`, slice.Map(t.Letters, func(l sink.Letter) int64 { return l.ID }),
		t.until, sink.CodesThatPass(table))
}

func (s Schedule) exec(ctx context.Context, sql string, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, s.DB.Timeout())
	defer cancel()
	_, err := s.DB.Pool().Exec(ctx, sql, args...)
	return scheduling(err)
}

func scheduling(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("schedule the retries of dead letters: %w", err)
}

func namesOf(tables []*catalog.Table) []string {
	return slice.Map(tables, func(t *catalog.Table) string { return t.Name })
}
