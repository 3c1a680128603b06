package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"oncesink/config"
	"oncesink/sink"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
)

// Grant is a right that oncesink's role needs.
type Grant struct {
	// Kind is TABLE, SCHEMA or SEQUENCE, and Object a name in SQL syntax.
	Kind, Object string
	Privileges   []string
	// OnlyFor names the commands that need it, where run does not.
	OnlyFor string
}

// SQL returns the statement that gives the right to a role.
func (g Grant) SQL(role string) string {
	on := strings.TrimPrefix(g.Kind+" "+g.Object, "TABLE ")
	return fmt.Sprintf("GRANT %s ON %s TO %s;", strings.Join(g.Privileges, ", "), on, pg.Quote(role))
}

func grant(kind, object, privileges, onlyFor string) Grant {
	return Grant{kind, object, strings.Fields(privileges), onlyFor}
}

// SchemaGrants returns the rights in the oncesink schema that a configuration needs. With no routes, it covers any.
func SchemaGrants(cfg *config.Config) []Grant {
	some := func(needs func(config.Route) bool) bool {
		return len(cfg.Routes) == 0 || slices.ContainsFunc(cfg.Routes, needs)
	}
	grants := []Grant{
		grant("SCHEMA", "oncesink", "USAGE", ""),
		grant("TABLE", "oncesink.migrations", "SELECT", ""),
		grant("TABLE", "oncesink.checkpoints", "SELECT INSERT UPDATE", ""),
		grant("TABLE", "oncesink.dead_letters", "SELECT INSERT UPDATE", ""),
		grant("TABLE", "oncesink.losses", "SELECT INSERT UPDATE", ""),
		grant("TABLE", "oncesink.table_definitions", "SELECT INSERT UPDATE", ""),
		grant("TABLE", "oncesink.upgraded_topics", "SELECT INSERT", ""),
		grant("TABLE", "oncesink.table_keys", "SELECT INSERT UPDATE", ""),
		grant("TABLE", "oncesink.checkpoints", "DELETE", "replay"),
		grant("TABLE", "oncesink.dead_letters", "DELETE", "dead letters to heal, and for dead-letters retry and purge"),
	}
	if some(func(r config.Route) bool { return r.Outcomes != nil || r.DeadLetterTopic != "" }) {
		grants = append(grants, grant("TABLE", "oncesink.outbox", "SELECT INSERT DELETE", ""))
	}
	if some(func(r config.Route) bool { return r.UniqueBy == config.UniqueByLedger }) {
		grants = append(grants, grant("TABLE", "oncesink.ledger_tables", "SELECT INSERT DELETE", ""))
	}
	if some(func(r config.Route) bool { return r.Keep == config.KeepLast }) {
		grants = append(grants, grant("TABLE", "oncesink.changed_tables", "SELECT INSERT UPDATE", ""),
			grant("TABLE", "oncesink.deleted_keys", "SELECT INSERT UPDATE DELETE", ""))
	}
	if len(cfg.Routes) == 0 || cfg.Kafka.Start.Latest {
		grants = append(grants, grant("TABLE", "oncesink.subscriptions", "SELECT INSERT", ""))
	}
	return grants
}

// TableGrant is the right to load a route's table, which has the given name.
func TableGrant(route config.Route, table string) Grant {
	switch {
	case route.Keep != config.KeepLast:
		return grant("TABLE", table, "SELECT INSERT", "")
	case route.SoftDelete != "":
		return grant("TABLE", table, "SELECT INSERT UPDATE", "")
	}
	return grant("TABLE", table, "SELECT INSERT UPDATE DELETE", "")
}

// LedgerCreation is the right with which oncesink makes ledgers itself.
func LedgerCreation() Grant { return grant("SCHEMA", "oncesink", "CREATE", "") }

// Session is who oncesink is to the server.
type Session struct {
	Version, Role, Database string
	ReadOnly                bool
	// HasSchema is set where the oncesink schema exists, and MayCreate where the role may create it or tables in it.
	HasSchema, MayCreate bool
	// MayMigrate also takes the right to record a new version, which a grant of CREATE does not give.
	MayMigrate bool
}

// ReadSession describes the server and the role.
func ReadSession(ctx context.Context, db *sink.DB) (s Session, err error) {
	err = db.Pool().QueryRow(ctx, `select split_part(current_setting('server_version'), ' ', 1),
		current_user::text, current_database()::text,
		current_setting('transaction_read_only')::bool, n.oid is not null,
		coalesce(has_schema_privilege(n.oid, 'create'), has_database_privilege(current_database(), 'create')),
		coalesce(has_table_privilege(m.oid, 'insert'), true)
		from (select) as one left join pg_namespace n on nspname = 'oncesink'
		left join pg_class m on m.relnamespace = n.oid and m.relname = 'migrations'`).
		Scan(&s.Version, &s.Role, &s.Database, &s.ReadOnly, &s.HasSchema, &s.MayCreate, &s.MayMigrate)
	s.MayMigrate = s.MayMigrate && s.MayCreate
	return s, err
}

// relationOIDSQL finds $1 in the catalog, which unlike to_regclass answers a role that may not use the schema.
const relationOIDSQL = `(select c.oid from parse_ident($1) as parts, pg_class c join pg_namespace n on n.oid = relnamespace
	where case cardinality(parts) when 1 then c.oid = to_regclass(quote_ident(parts[1]))
		else nspname = parts[cardinality(parts) - 1] and relname = parts[cardinality(parts)] end)`

const lacksSQL = `select array(select p from unnest($3::text[]) p where not case $2::text
	when 'SCHEMA' then (select has_schema_privilege(oid, p) from pg_namespace where nspname = (parse_ident($1))[1])
	when 'SEQUENCE' then has_sequence_privilege(` + relationOIDSQL + `, p)
	else has_table_privilege(` + relationOIDSQL + `, p) end)`

// Lacking returns the parts of grants that the role does not have. Objects that do not exist are left out.
func Lacking(ctx context.Context, db *sink.DB, grants ...Grant) (lacking []Grant, err error) {
	err = db.ReadOnly(ctx, func(ctx context.Context, tx pgx.Tx) error {
		for _, g := range grants {
			if err := tx.QueryRow(ctx, lacksSQL, g.Object, g.Kind, g.Privileges).Scan(&g.Privileges); err != nil {
				return err
			}
			if len(g.Privileges) > 0 {
				lacking = append(lacking, g)
			}
		}
		return nil
	})
	return lacking, err
}

const tableObjectsSQL = `select format('%I.%I', nspname, relname), quote_ident(nspname),
	array(select distinct format('%s.%I', s.relnamespace::regnamespace, s.relname) from pg_attrdef a
		join pg_depend d on d.classid = 'pg_attrdef'::regclass and d.objid = a.oid and d.refclassid = 'pg_class'::regclass
		join pg_class s on s.oid = d.refobjid and s.relkind = 'S' where a.adrelid = t.oid)
from pg_class t join pg_namespace ns on ns.oid = t.relnamespace where t.oid = ` + relationOIDSQL

// TableGrants returns the rights that loading a route's table takes, or none if there is no such table.
func TableGrants(ctx context.Context, db *sink.DB, route config.Route) (grants []Grant, err error) {
	rows, _ := db.Pool().Query(ctx, tableObjectsSQL, route.Table)
	var name, schema string
	var sequences []string
	_, err = pgx.ForEachRow(rows, []any{&name, &schema, &sequences}, func() error {
		grants = append(grants, grant("SCHEMA", schema, "USAGE", ""), TableGrant(route, name))
		for _, sequence := range sequences {
			grants = append(grants, grant("SEQUENCE", sequence, "USAGE", ""))
		}
		return nil
	})
	return grants, err
}

// LedgerGrants returns the rights on a route's ledger and on the other tables of its key space.
func LedgerGrants(t *catalog.Table) []Grant {
	if t.KeySpace == nil {
		return nil
	}
	space := t.KeySpace
	grants := []Grant{grant("TABLE", space.Ledger, "SELECT INSERT UPDATE DELETE", "")}
	for _, peer := range space.Tables[1:] {
		grants = append(grants, grant("TABLE", peer.Name, "SELECT", ""))
	}
	return grants
}

// CheckUpdateGrant returns an *UnsuitableError unless the role may update the columns.
func CheckUpdateGrant(ctx context.Context, db *sink.DB, t *catalog.Table, columns []string) error {
	return db.ReadOnly(ctx, func(ctx context.Context, tx pgx.Tx) error {
		var role string
		var lacking []string
		err := tx.QueryRow(ctx, `select current_user::text,
			array(select name from unnest($2::text[]) as name where not has_column_privilege($1::oid, name, 'update'))`,
			t.OID, columns).Scan(&role, &lacking)
		if err != nil || len(lacking) == 0 {
			return err
		}
		return catalog.Unsuitable("table %s: the role may not fill it; run: GRANT UPDATE (%s) ON %[1]s TO %[3]s;",
			t.Name, pg.QuoteList(lacking), pg.Quote(role))
	})
}
