package sink

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"strings"

	"github.com/jackc/pgx/v5"
)

//go:embed migrations/*.sql
var migrationFiles embed.FS

// migrations returns the SQL of each version of the oncesink schema, from version 1.
func migrations() []string {
	names, _ := fs.Glob(migrationFiles, "migrations/*.sql")
	steps := make([]string, len(names))
	for i, name := range names {
		sql, _ := migrationFiles.ReadFile(name)
		steps[i] = fmt.Sprintf("%s\ninsert into oncesink.migrations (version) values (%d);\n", sql, i+1)
	}
	return steps
}

// schemaState is how much of the oncesink schema exists.
type schemaState struct {
	exists  bool
	version int
}

func readSchemaState(ctx context.Context, q querier) (schemaState, error) {
	var state schemaState
	var versioned bool
	// The catalog is read as tables: to_regclass may answer from a cache that
	// is older than the migration lock.
	err := q.QueryRow(ctx, `select count(*) > 0, count(c.oid) > 0 from pg_namespace n
		left join pg_class c on c.relnamespace = n.oid and c.relname = 'migrations'
		where n.nspname = 'oncesink'`).Scan(&state.exists, &versioned)
	if err == nil && versioned {
		err = q.QueryRow(ctx, `select coalesce(max(version), 0) from oncesink.migrations`).Scan(&state.version)
	}
	if err != nil {
		return state, fmt.Errorf("read the version of the oncesink schema: %w", err)
	}
	if known := len(migrations()); state.version > known {
		return state, unsuitable("the oncesink schema is at version %d, and this build knows %d: upgrade oncesink", state.version, known)
	}
	return state, nil
}

func (s schemaState) pendingSQL() string {
	steps := migrations()[s.version:]
	if !s.exists {
		// IF NOT EXISTS would ask for CREATE on the database even where the schema is there.
		steps = append([]string{"create schema oncesink;\n"}, steps...)
	}
	return strings.Join(steps, "\n")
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
	switch denied := hasCode(err, codeNoPrivilege); {
	case denied && found.exists:
		return fmt.Errorf("update the oncesink schema: %w; have an administrator run the SQL that `oncesink check` prints", err)
	case denied:
		return fmt.Errorf("create the oncesink schema: %w; have an administrator run the output of `oncesink check --schema-sql`", err)
	case err != nil:
		return fmt.Errorf("create the oncesink schema: %w", err)
	}
	return nil
}
