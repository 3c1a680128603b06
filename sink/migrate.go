package sink

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
)

// A migration is named VERSION.REVISION_what.sql. A new revision only adds, so
// older builds keep running and can be rolled back to; a new version shuts them out.
// Each can run twice, since a copy of the schema without its rows has no version.
//
//go:embed migrations/*.sql
var migrationFiles embed.FS

// schemaVersion orders migrations.
type schemaVersion struct{ version, revision int }

func (v schemaVersion) compare(other schemaVersion) int {
	return cmp.Or(cmp.Compare(v.version, other.version), cmp.Compare(v.revision, other.revision))
}

type migration struct {
	schemaVersion
	sql string
}

// migrations returns every migration, oldest first.
func migrations() []migration {
	names, _ := fs.Glob(migrationFiles, "migrations/*.sql")
	steps := make([]migration, len(names))
	for i, name := range names {
		sql, _ := migrationFiles.ReadFile(name)
		steps[i].sql = string(sql)
		_, _ = fmt.Sscanf(strings.Replace(name, "_", " ", 1), "migrations/%d.%d", &steps[i].version, &steps[i].revision)
	}
	slices.SortFunc(steps, func(a, b migration) int { return a.compare(b.schemaVersion) })
	return steps
}

func (m migration) recordSQL() string {
	if m.revision == 0 {
		return fmt.Sprintf("insert into oncesink.migrations (version) values (%d) on conflict do nothing;\n", m.version)
	}
	return fmt.Sprintf("update oncesink.migrations set revision = %d where version = %d;\n", m.revision, m.version)
}

var createdTable = regexp.MustCompile(`create table if not exists (oncesink\.\w+)`)

// inheritGrantsSQL opens a new table to the roles that use the checkpoints, so that an upgrade needs no new grants.
const inheritGrantsSQL = `do $$ declare g record; begin
    for g in select privilege_type, case grantee when 0 then 'public' else grantee::regrole::text end as role
        from pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) where oid = 'oncesink.checkpoints'::regclass
    loop execute format('grant %%s on %s to %%s', g.privilege_type, g.role); end loop;
end $$;
`

// schemaState is how much of the oncesink schema exists.
type schemaState struct {
	exists bool
	schemaVersion
}

var errRestoring = errors.New("the oncesink schema has its tables and not yet their keys; waiting for its restore to finish")

func readSchemaState(ctx context.Context, q pg.Querier) (schemaState, error) {
	var state schemaState
	var versioned, keyed bool
	// The catalog is read as tables: to_regclass may answer from a cache that
	// is older than the migration lock.
	err := q.QueryRow(ctx, `select count(*) > 0, count(c.oid) > 0, count(i.indexrelid) > 0 from pg_namespace n
		left join pg_class c on c.relnamespace = n.oid and c.relname = 'migrations'
		left join pg_index i on i.indrelid = c.oid
		where n.nspname = 'oncesink'`).Scan(&state.exists, &versioned, &keyed)
	if err == nil && versioned && !keyed {
		return state, errRestoring
	}
	if err == nil && versioned {
		// The column revision is itself an addition.
		err = q.QueryRow(ctx, `select version, coalesce((to_jsonb(m) ->> 'revision')::int, 0)
			from oncesink.migrations m order by version desc limit 1`).Scan(&state.version, &state.revision)
	}
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return state, fmt.Errorf("read the version of the oncesink schema: %w", err)
	}
	steps := migrations()
	if known := steps[len(steps)-1].version; state.version > known {
		return state, catalog.Unsuitable("the oncesink schema is at version %d, and this build knows %d: upgrade oncesink", state.version, known)
	}
	return state, nil
}

func (s schemaState) pendingSQL() string {
	var sql strings.Builder
	if !s.exists {
		// IF NOT EXISTS would ask for CREATE on the database even where the schema is there.
		sql.WriteString("create schema oncesink;\n")
	}
	for _, m := range migrations() {
		if m.compare(s.schemaVersion) <= 0 {
			continue
		}
		sql.WriteString("\n" + m.sql + "\n")
		if s.exists && m.revision > 0 {
			for _, table := range createdTable.FindAllStringSubmatch(m.sql, -1) {
				fmt.Fprintf(&sql, inheritGrantsSQL, table[1])
			}
		}
		sql.WriteString(m.recordSQL())
	}
	return sql.String()
}

// SchemaSQL returns the statements that create the oncesink schema from nothing.
func SchemaSQL() string { return schemaState{}.pendingSQL() }

// PendingSQL returns the statements that Migrate would run, or "" if there are none.
func (db *DB) PendingSQL(ctx context.Context) (string, error) {
	state, err := readSchemaState(ctx, db.pool)
	if err != nil {
		return "", err
	}
	return state.pendingSQL(), nil
}

// Migrate brings the oncesink schema up to date. Any number of members may call
// it at once, and it needs no right to create anything when nothing is missing.
func (db *DB) Migrate(ctx context.Context) error {
	found, err := readSchemaState(ctx, db.pool)
	if err != nil || found.pendingSQL() == "" {
		return err
	}
	err = db.transact(ctx, exclusively("migrations"), func(ctx context.Context, conn *pgx.Conn) error {
		state, err := readSchemaState(ctx, conn)
		if err != nil {
			return err
		}
		return conn.PgConn().Exec(ctx, state.pendingSQL()).Close()
	})
	switch denied := pg.HasCode(err, pg.CodeNoPrivilege); {
	case denied && found.exists:
		return fmt.Errorf("update the oncesink schema: %w; have an administrator run the SQL that `oncesink check` prints", err)
	case denied:
		return fmt.Errorf("create the oncesink schema: %w; have an administrator run the output of `oncesink check --schema-sql`", err)
	case err != nil:
		return fmt.Errorf("create the oncesink schema: %w", err)
	}
	return nil
}
