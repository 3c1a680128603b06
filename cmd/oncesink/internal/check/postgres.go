package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"oncesink/config"
	"oncesink/internal/position"
	"oncesink/internal/row"
	"oncesink/sink"
	"oncesink/sink/admin"
	"oncesink/sink/catalog"
)

// SchemaSQL returns what an administrator runs to prepare a database for a role. Without routes, it serves any.
func SchemaSQL(role string, cfg *config.Config) string {
	grants, routes := admin.SchemaGrants(cfg), cfg.Routes
	if len(routes) == 0 || slices.ContainsFunc(routes, func(r config.Route) bool { return r.UniqueBy == config.UniqueByLedger }) {
		grants = append(grants, admin.LedgerCreation())
	}
	for _, route := range routes {
		grants = append(grants, admin.TableGrant(route, route.Table))
	}
	return fmt.Sprintf("BEGIN;\n\n%s\n%s\nCOMMIT;\n", sink.SchemaSQL(), grantSQL(role, grants))
}

func grantSQL(role string, grants []admin.Grant) string {
	var sql strings.Builder
	for _, g := range grants {
		sql.WriteString(g.SQL(role) + "\n")
	}
	return sql.String()
}

func (c *checker) checkPostgres(ctx context.Context, db *sink.DB) {
	on := c.on("postgres")
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Postgres.Timeout)
	defer cancel()
	err := db.Ping(ctx)
	if err == nil {
		c.session, err = admin.ReadSession(ctx, db)
	}
	if !on.passes(err) {
		return
	}
	c.db = db
	db.Expect(c.opts.Configured)
	s := c.session
	on.ok("version %s, database %s, role %s", s.Version, s.Database, s.Role)
	if s.ReadOnly {
		on.add(Failure, "", "the session is read-only; point postgres.url at the primary, or turn off default_transaction_read_only")
	}
	grants := admin.SchemaGrants(c.cfg)
	if !c.checkGrants(ctx, on, grants) {
		return
	}
	switch pending, err := db.PendingSQL(ctx); {
	case !on.passes(err):
	case pending == "":
		on.ok("the oncesink schema is up to date, and the role may use it")
	case s.MayMigrate:
		on.ok("run will create or update the oncesink schema")
	case s.HasSchema:
		on.add(Failure, pending+grantSQL(s.Role, grants), "the oncesink schema is incomplete, and the role may not add to it; have an administrator run this")
	default:
		on.add(Failure, "oncesink check --schema-sql", "the oncesink schema does not exist, and the role may not create it; have an administrator run the SQL that this prints")
	}
}

// checkGrants reports whether the role has those of the grants that run needs.
func (c *checker) checkGrants(ctx context.Context, on subject, grants []admin.Grant) bool {
	lacking, err := admin.Lacking(ctx, c.db, grants...)
	enough := on.passes(err)
	for _, g := range lacking {
		text := fmt.Sprintf("the role lacks %s on %s", strings.Join(g.Privileges, ", "), g.Object)
		if g.OnlyFor != "" {
			on.add(Warning, g.SQL(c.session.Role), "%s, for %s", text, g.OnlyFor)
			continue
		}
		on.add(Failure, g.SQL(c.session.Role), "%s", text)
		enough = false
	}
	return enough
}

// checkTable returns the route's table, or nil if it cannot be loaded.
func (c *checker) checkTable(ctx context.Context, on subject, route config.Route) *catalog.Table {
	// Describe explains a name that this cannot read.
	grants, _ := admin.TableGrants(ctx, c.db, route)
	if c.checkGrants(ctx, on, grants) && len(grants) > 0 {
		on.ok("the role may read and fill the table")
	}
	table, err := c.db.Describe(ctx, route)
	if !on.passes(err) || !on.passes(c.refuseReplaced(ctx, route)) {
		return nil
	}
	key := table.Key.Columns
	guard := "a unique index"
	if route.UniqueBy == config.UniqueByLedger {
		guard = "a ledger"
	}
	on.ok("%s keeps the key (%s) of %s unique", guard, strings.Join(key, ", "), table.Name)
	if len(route.Key) == 0 {
		c.checkDefaultKey(ctx, on, table, key)
	}
	c.checkSequences(ctx, on, table)
	for _, name := range table.Foreign {
		on.add(Warning, "", "%s is a foreign table, which does not commit together with the checkpoint, so a row for it holds the route", name)
	}
	for _, sql := range table.MissingIndexes() {
		on.add(Warning, sql, "no index finds the rows of duplicates, so each lookup reads the whole table")
	}
	if ledger := admin.LedgerGrants(table); c.checkGrants(ctx, on, ledger) && table.PendingLedgerSQL() != "" && c.session.HasSchema && !c.session.MayCreate {
		on.add(Failure, table.PendingLedgerSQL()+grantSQL(c.session.Role, ledger[:1]), "the role may not create the ledger; have an administrator run this")
	}
	if horizon, err := admin.ReadHorizon(ctx, c.db, table.Name); on.passes(err) && horizon != nil {
		level := OK
		if horizon.Near {
			level = Warning
		}
		on.add(level, "", "%s", horizon)
	}
	switch why := c.db.WhyNoCopy(table); {
	case why != "":
		on.ok("the plain write applies, not the fast one: %s", why)
	case c.cfg.Redis.URL == "":
		on.ok("the plain write applies: the fast one needs redis.url")
	default:
		on.ok("the fast write applies")
	}
	return table
}

func (c *checker) checkSequences(ctx context.Context, on subject, table *catalog.Table) {
	lagging, err := admin.LaggingSequences(ctx, c.db, table)
	if err != nil {
		on.add(Warning, "", "the table's sequences are untried: %v", err)
	}
	for _, l := range lagging {
		on.add(Failure, l.Fix, "the sequence %s is behind the column %s, so new rows would clash with stored ones; "+
			"run this, or name the column under columns if every record fills it", l.Sequence, l.Column)
	}
}

// refuseReplaced leaves a role that may not read the checkpoints to the finding about its grants.
func (c *checker) refuseReplaced(ctx context.Context, route config.Route) error {
	stored, err := c.db.Checkpoints(ctx, position.Stream{Group: c.cfg.Kafka.Group}, []config.Route{route})
	if err == nil {
		err = c.db.RefuseReplaced(ctx, c.cfg.Kafka.Group, stored.Tables[0])
	}
	if replaced, ok := errors.AsType[*catalog.UnsuitableError](err); ok {
		return replaced
	}
	return nil
}

// checkDefaultKey warns of a time that may be in the unique index only because the table is partitioned by it.
func (c *checker) checkDefaultKey(ctx context.Context, on subject, table *catalog.Table, key []string) {
	outline, err := admin.ReadOutline(ctx, c.db, table.Name)
	if !on.passes(err) || outline == nil {
		return
	}
	isPartitionTime := func(column row.Column) bool {
		return slices.Contains(outline.PartitionKey, column.Name) &&
			slices.Contains([]uint32{pgtype.TimestamptzOID, pgtype.TimestampOID, pgtype.DateOID}, column.Type.OID)
	}
	at := slices.IndexFunc(outline.Columns, isPartitionTime)
	if at < 0 || len(key) == 1 {
		return
	}
	moment := outline.Columns[at].Name
	rest := slices.DeleteFunc(slices.Clone(key), func(name string) bool { return name == moment })
	on.add(Warning, "", "the key includes %s, by which the table is partitioned, so a retry with a new %[1]s makes a second row.\n"+
		"To prevent that, set key: [%s] and unique_by: ledger. If it is meant, set key: [%s].", moment, strings.Join(rest, ", "), strings.Join(key, ", "))
}
