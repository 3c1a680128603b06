package infer

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/mapping"
)

// maxNameBytes is where Postgres cuts a name.
const maxNameBytes = 63

var (
	wordStart    = regexp.MustCompile(`([\p{Ll}\d])(\p{Lu})`)
	acronymEnd   = regexp.MustCompile(`(\p{Lu})(\p{Lu}\p{Ll}{2})`)
	needsNoQuote = regexp.MustCompile(`^[a-z_][a-z\d_]*$`)
)

// snakeCase keeps a name's letters and digits: orderID and "Order Id" give order_id.
func snakeCase(name string) string {
	name = acronymEnd.ReplaceAllString(wordStart.ReplaceAllString(name, "${1}_$2"), "${1}_$2")
	return strings.Join(strings.FieldsFunc(strings.ToLower(name), func(r rune) bool {
		return !unicode.In(r, unicode.Letter, unicode.Digit, unicode.Mc, unicode.Mn)
	}), "_")
}

// columnName joins the names on the way to a field: customer.firstName gives customer_first_name.
func (f *field) columnName() string {
	name := snakeCase(f.name)
	if f.source.Root == mapping.RootHeader && strings.Contains(f.name, "-") {
		return snakeCase(strings.ToLower(f.name)) // X-GitHub-Delivery has three words
	}
	if f.parent == nil || f.parent.parent == nil {
		return name
	}
	outer := f.parent.columnName()
	if strings.HasPrefix(name, outer+"_") { // customer.customerId
		return name
	}
	return strings.Trim(outer+"_"+name, "_")
}

// names hands out column names, each once.
type names map[string]bool

func newNames() names {
	return names{"tableoid": true, "ctid": true, "xmin": true, "xmax": true, "cmin": true, "cmax": true}
}

func (taken names) take(wanted string) string {
	wanted = cmp.Or(wanted, "field")
	name := cut(wanted, maxNameBytes)
	for n := 2; taken[name]; n++ {
		suffix := fmt.Sprint("_", n)
		name = cut(wanted, maxNameBytes-len(suffix)) + suffix
	}
	taken[name] = true
	return name
}

func cut(name string, size int) string { return strings.ToValidUTF8(name[:min(len(name), size)], "") }

// TableName proposes the name of a topic's table, in SQL syntax.
func TableName(topic string) string {
	return identifier(cut(cmp.Or(snakeCase(topic), "records"), maxNameBytes))
}

// identifier quotes a name where SQL needs it.
func identifier(name string) string {
	if needsNoQuote.MatchString(name) && !slices.Contains(reserved, name) {
		return name
	}
	return pgx.Identifier{name}.Sanitize()
}

// reserved are the key words of Postgres that cannot name a column.
var reserved = strings.Fields(`all analyse analyze and any array as asc asymmetric authorization binary both case cast
	check collate collation column concurrently constraint create cross current_catalog current_date current_role
	current_schema current_time current_timestamp current_user default deferrable desc distinct do else end except false
	fetch for foreign freeze from full grant group having ilike in initially inner intersect into is isnull join lateral
	leading left like limit localtime localtimestamp natural not notnull null offset on only or order outer overlaps
	placing primary references returning right select session_user similar some symmetric system_user table tablesample
	then to trailing true union unique user using variadic verbose when where window with`)

const namePart = `([\pL_][\pL\d_$]*|"([^"\pC]|"")+")`

var tableSyntax = regexp.MustCompile(`^` + namePart + `(\.` + namePart + `)?$`)

// CheckTableName refuses what is not a table's name in SQL syntax, so that it can stand in a statement.
func CheckTableName(name string) error {
	if !tableSyntax.MatchString(name) || slices.Contains(reserved, strings.ToLower(name)) {
		return fmt.Errorf("%q is not a table's name in SQL syntax; put double quotes around a name that is reserved or has symbols", name)
	}
	return nil
}

func hasWord(name string, words ...string) bool {
	return slices.ContainsFunc(strings.Split(snakeCase(name), "_"), func(word string) bool { return slices.Contains(words, word) })
}

func lastWord(name string) string {
	name = snakeCase(name)
	return name[strings.LastIndexByte(name, '_')+1:]
}
