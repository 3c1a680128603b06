package mapping

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/internal/decode"
	"oncesink/internal/row"
)

const unchanged = `"__debezium_unavailable_value"`

var (
	idColumn       = row.Column{Name: "id", Type: base(pgtype.Int4OID), Key: true}
	versionColumn  = row.Column{Name: "ver", Type: base(pgtype.Int4OID), Version: true, HasDefault: true}
	countColumn    = row.Column{Name: "n", Type: base(pgtype.Int4OID)}
	sizeColumn     = row.Column{Name: "size", Type: base(pgtype.TextOID), HasDefault: true}
	positionColumn = row.Column{Name: row.PositionColumn, Type: base(pgtype.ByteaOID)}
	debezium       = config.Route{Envelope: config.EnvelopeDebezium}
)

// lastEncoder puts the position first among the table's columns.
func lastEncoder(t *testing.T, route config.Route, columns ...row.Column) *Encoder {
	t.Helper()
	route.Keep = config.KeepLast
	return newPlan(t, route, append([]row.Column{positionColumn}, columns...)...).NewEncoder()
}

// keyed makes a record from "key => value", or from a value alone. With nothing after the arrow, it is a tombstone.
func keyed(text string) *kgo.Record {
	record := &kgo.Record{Value: []byte(text), Timestamp: time.Unix(60, 0)}
	if key, value, ok := strings.Cut(text, " =>"); ok {
		record.Key, record.Value = []byte(key), nil
		if value != "" {
			record.Value = []byte(value)
		}
	}
	return record
}

// showChange gives the operation, the cells before the position, and the effect.
func showChange(t *testing.T, e *Encoder, record *kgo.Record) string {
	t.Helper()
	if _, err := e.Append(t.Context(), nil, record); errors.Is(err, decode.ErrSkip) {
		return "skipped"
	}
	cells, ok := strings.CutSuffix(show(t, e, record), `|\x`+strings.Repeat("00", row.PositionSize))
	if !ok {
		return cells
	}
	effect := e.Effect()
	words := []string{[]string{"upsert", "delete", "truncate"}[effect.Op], cells}
	for i, column := range e.plan.Columns {
		if effect.Sets[i] {
			words = append(words, "+"+column.Name)
		}
	}
	if effect.Versioned {
		words = append(words, "versioned")
	}
	if effect.Unchanged != "" {
		words = append(words, "unchanged:"+effect.Unchanged)
	}
	return strings.Join(words, " ")
}

// expectChanges takes pairs of record and change. A rejection matches by its start.
func expectChanges(t *testing.T, e *Encoder, pairs ...string) {
	t.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		got, want := showChange(t, e, keyed(pair[0])), pair[1]
		if got != want && (!strings.HasPrefix(want, "rejected") || !strings.HasPrefix(got, want)) {
			t.Errorf("%s\n got %s\nwant %s", pair[0], got, want)
		}
	}
}

func TestAnUpsertSetsThePresentFields(t *testing.T) {
	expectChanges(t, lastEncoder(t, config.Route{}, countColumn, idColumn, sizeColumn),
		`{"id":1,"n":2,"size":"L"}`, "upsert 1|2|L +n +size",
		`{"id":1,"n":null,"_oncesink":"x"}`, "upsert 1|NULL|DEFAULT +n",
		`{"id":1}`, "upsert 1|NULL|DEFAULT",
		`{"id":1} => {"n":1}`, `rejected: column "id"`,
		`{"id":1,"n":"x"}`, `rejected: column "n"`)
	expectChanges(t, lastEncoder(t, config.Route{Absent: config.AbsentReset}, idColumn, countColumn, sizeColumn),
		`{"id":1}`, "upsert 1|NULL|DEFAULT +n +size",
		`{"id":1,"size":`+unchanged+`}`, "upsert 1|NULL|DEFAULT +n unchanged:size")
}

func TestANestedFieldIsClearedWithWhatHoldsIt(t *testing.T) {
	expectChanges(t, lastEncoder(t, from("n", "value.a.b.n", "size", "value.l[1]"), idColumn, countColumn, sizeColumn),
		`{"id":1,"a":{"b":{}}}`, "upsert 1|NULL|DEFAULT",
		`{"id":1,"a":null}`, "upsert 1|NULL|DEFAULT +n",
		`{"id":1,"l":["S"]}`, "upsert 1|NULL|DEFAULT +size",
		`{"id":1,"a":{},"__op":"u"}`, "upsert 1|NULL|DEFAULT +n",
		`{"id":1,"a":`+unchanged+`,"__op":"u"}`, "upsert 1|NULL|DEFAULT unchanged:n")
}

func TestAPlaceholderIsNeverStored(t *testing.T) {
	event := func(after string) string { return `{"op":"u","source":{},"after":{` + after + `}}` }
	expectChanges(t, lastEncoder(t, debezium, idColumn, versionColumn, sizeColumn),
		event(`"id":1,"ver":1,"size":`+unchanged), "upsert 1|1|DEFAULT +ver versioned unchanged:size",
		event(`"id":1,"ver":1`), "upsert 1|1|DEFAULT +ver versioned",
		event(`"id":`+unchanged+`,"ver":1`), `rejected: column "id": Debezium sent its placeholder`,
		event(`"id":1,"ver":`+unchanged), `rejected: column "ver": Debezium sent its placeholder`)
	whole := from("doc", "value")
	whole.Envelope = config.EnvelopeDebezium
	expectChanges(t, lastEncoder(t, whole, idColumn, row.Column{Name: "doc", Type: base(pgtype.JSONBOID)}),
		event(`"id":1,"size":`+unchanged), `rejected: column "doc": Debezium sent its placeholder`)
}

func TestOnlyDeleteWhenGivesADeleteItsVersion(t *testing.T) {
	route := config.Route{DeleteWhen: "value.gone"}
	expectChanges(t, lastEncoder(t, route, idColumn, versionColumn, countColumn),
		`{"id":1,"ver":2,"gone":false}`, "upsert 1|2|NULL +ver versioned",
		`{"id":1,"gone":false}`, `rejected: column "ver": the record has no value`,
		`{"id":1,"ver":null,"gone":false}`, `rejected: column "ver": the value is null`,
		`{"id":1,"ver":3,"gone":true,"n":"x"}`, "delete 1|3|NULL +ver versioned",
		`{"id":1,"gone":true}`, `rejected: column "ver"`,
		`{"id":1,"ver":3}`, `rejected: delete_when: the record has no field "gone"`,
		`{"id":1,"ver":3,"__deleted":"true"}`, "delete 1|NULL|NULL",
		`{"id":1} =>`, "delete 1|NULL|NULL")
}

func TestATombstoneNeedsTheKeysColumnsInItsKafkaKey(t *testing.T) {
	const refused = `rejected: column "id": the tombstone's Kafka key has no field`
	expectChanges(t, lastEncoder(t, config.Route{}, idColumn, sizeColumn),
		`{"ID":"1234"} =>`, "delete 1234|NULL",
		`42 =>`, refused, `text =>`, refused, `{"other":1} =>`, refused, `{"id":null} =>`, refused)
	expectChanges(t, lastEncoder(t, from("id", "key", "n", "key.n"), idColumn, countColumn), `42 =>`, "delete 42|NULL")
	expectChanges(t, lastEncoder(t, from("id", "value.orderId"), idColumn), `{"orderId":1,"id":2} =>`, "delete 1", `{"id":2} =>`, refused)
	expectChanges(t, lastEncoder(t, from("id", "value.order.no"), idColumn), `{"order":{"no":1}} =>`, "delete 1", `{"id":2} =>`, "delete 2")
	line := row.Column{Name: "line", Type: base(pgtype.Int4OID), Key: true}
	expectChanges(t, lastEncoder(t, config.Route{}, idColumn, line),
		`{"line":2,"id":1} =>`, "delete 1|2", `{"id":1} =>`, `rejected: column "line"`)
}

func TestDebeziumsOperations(t *testing.T) {
	const schema = `{"schema":{"type":"struct","fields":[{"field":"id","type":"int32"}]},"payload":{"id":7}}`
	expectChanges(t, lastEncoder(t, debezium, idColumn, countColumn, sizeColumn),
		`{"op":"r","source":{},"after":{"id":1,"n":2}}`, "upsert 1|2|DEFAULT +n",
		`bad => {"op":"d","source":{},"before":{"id":1,"n":"x","size":`+unchanged+`}}`, "delete 1|NULL|NULL",
		`{"id":7} => {"op":"d","source":{},"before":null}`, "delete 7|NULL|NULL",
		`{"op":"d","source":{},"before":null}`, `rejected: column "id": neither the delete nor its Kafka key`,
		schema+` =>`, "delete 7|NULL|NULL",
		schema+` => {"schema":null,"payload":null}`, "delete 7|NULL|NULL",
		`{"op":"t","source":{}}`, "truncate NULL|NULL|NULL",
		`{"op":"m","source":{},"message":{}}`, "skipped",
		`{"op":"u","source":{},"after":null}`, "rejected: value: the Debezium update has no row",
		`{"id":1,"n":2,"__op":"u"}`, "upsert 1|2|DEFAULT +n",
		`{"id":7} => {"id":null,"__deleted":true}`, "delete 7|NULL|NULL",
		`{"id":1,"__op":"x"}`, "rejected: value: __op")
}

func TestMongoDBsKafkaKeyHoldsTheIDAsJSON(t *testing.T) {
	const deleted = ` => {"op":"d","source":{"connector":"mongodb"},"before":null}`
	id := row.Column{Name: "_id", Type: base(pgtype.TextOID), Key: true}
	expectChanges(t, lastEncoder(t, debezium, id),
		`{"op":"c","source":{"connector":"mongodb"},"after":"{\"_id\":\"a\"}"}`, "upsert a",
		`{"id":"\"a\""}`+deleted, "delete a",
		`{"id":"\"a\""} =>`, "delete a")
	expectChanges(t, lastEncoder(t, debezium, idColumn), `{"id":"1004"}`+deleted, "delete 1004")
	id.Name = "id"
	expectChanges(t, lastEncoder(t, debezium, id), `{"id":"\"a\""} =>`, `delete "a"`)

	e, oid := lastEncoder(t, debezium, id), `{\"$oid\": \"596e275826f08b2730779e1f\"}`
	created := showChange(t, e, keyed(`{"op":"c","source":{"connector":"mongodb"},"after":"{\"_id\": `+oid+`}"}`))
	want := strings.Replace(created, "upsert", "delete", 1)
	expectChanges(t, e, `{"id":"`+oid+`"}`+deleted, want, `{"id":"`+oid+`"} =>`, want)
}

func TestASoftDeleteSetsItsColumnAndAnUpsertClearsIt(t *testing.T) {
	gone := row.Column{Name: "gone", Type: base(pgtype.BoolOID), SoftDelete: true, HasDefault: true}
	expectChanges(t, lastEncoder(t, config.Route{}, idColumn, gone, sizeColumn),
		`{"id":1}`, "upsert 1|false|DEFAULT +gone",
		`{"id":1,"gone":null}`, "upsert 1|false|DEFAULT +gone",
		`{"id":1,"gone":true}`, "upsert 1|true|DEFAULT +gone",
		`{"id":1} =>`, "delete 1|true|NULL +gone",
		`{"__op":"t"}`, "truncate NULL|true|NULL +gone")
	gone.Name = decode.DeletedField
	expectChanges(t, lastEncoder(t, config.Route{}, idColumn, gone),
		`{"id":1,"__deleted":"false"}`, "upsert 1|false +__deleted",
		`{"id":1,"__deleted":"true"}`, "delete 1|true +__deleted")
	gone.Name, gone.Type = "gone", base(pgtype.TimestamptzOID)
	e := lastEncoder(t, config.Route{}, idColumn, gone)
	expectChanges(t, e, `{"id":1}`, "upsert 1|NULL +gone", `{"id":1} =>`, "delete 1|1970-01-01 00:01:00+00 +gone")
	if got := showChange(t, e, &kgo.Record{Key: []byte(`{"id":1}`), Timestamp: time.UnixMilli(-1)}); !strings.Contains(got, "no Kafka timestamp") {
		t.Error(got)
	}
}

func TestSkipPassesOverWhatItLists(t *testing.T) {
	records := []string{`{"id":1} =>`, `{"id":1,"__op":"u"}`, `{"id":1,"__op":"d"}`, `{"__op":"t"}`, `{"id":1,"gone":1}`, `{"id":1}`}
	for skip, want := range map[config.Change][]int{"tombstone": {0}, "update": {1}, "delete": {0, 2, 4}, "truncate": {3}} {
		e := lastEncoder(t, config.Route{Skip: []config.Change{skip}, DeleteWhen: "has(value.gone)"}, idColumn)
		for i, record := range records {
			if got := showChange(t, e, keyed(record)); (got == "skipped") != slices.Contains(want, i) {
				t.Errorf("skip %s: %s gives %s", skip, record, got)
			}
		}
	}
}

func TestAStoredOperationMakesNoLogUnderKeepLast(t *testing.T) {
	expectChanges(t, lastEncoder(t, from("size", "change.op"), idColumn, sizeColumn),
		`{"id":1,"__op":"u"}`, "upsert 1|u +size",
		`{"id":1,"__op":"d"}`, "delete 1|NULL")
}

func TestKeepLastRefusesAPlanThatCannotWork(t *testing.T) {
	op := row.Column{Name: "__op", Type: base(pgtype.TextOID), Key: true}
	for want, c := range map[string]struct {
		route   config.Route
		columns []row.Column
	}{
		"needs a column _oncesink":      {columns: []row.Column{idColumn}},
		"is oncesink's own":             {from(row.PositionColumn, "key"), []row.Column{idColumn, positionColumn}},
		"is a log of changes":           {columns: []row.Column{idColumn, op, positionColumn}},
		"set soft_delete: __deleted":    {columns: append(textColumns("__deleted"), idColumn, positionColumn)},
		"delete_when: line 1, column 1": {config.Route{DeleteWhen: "gone"}, []row.Column{idColumn, positionColumn}},
	} {
		c.route.Keep = config.KeepLast
		if _, err := tryPlan(t, c.route, c.columns, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v, want %s", err, want)
		}
	}
}

func TestKeepFirstHasNoEffectsAndNoPosition(t *testing.T) {
	position := positionColumn
	position.Generated = true
	e := newPlan(t, config.Route{}, idColumn, position).NewEncoder()
	if got := show(t, e, keyed(`{"id":1}`)); got != "1" || e.Effect() != nil {
		t.Errorf("the row is %s, and the effect %v", got, e.Effect())
	}
}

func TestDeletesDoNotCountAgainstASource(t *testing.T) {
	e := lastEncoder(t, from("n", "value.count"), idColumn, countColumn)
	expectChanges(t, e, `{"id":1} =>`, "delete 1|NULL", `{"__op":"t"}`, "truncate NULL|NULL")
	if unmatched := e.plan.Unmatched(); len(unmatched) > 0 {
		t.Errorf("after deletes alone: %v", unmatched)
	}
	if showChange(t, e, keyed(`{"id":1}`)); len(e.plan.Unmatched()) != 1 {
		t.Error("an upsert that lacks the source is not reported")
	}
}

func TestEffectsAreSharedAndBounded(t *testing.T) {
	e := lastEncoder(t, debezium, idColumn, sizeColumn, row.Column{Name: "gone", Type: base(pgtype.BoolOID), SoftDelete: true})
	records := []*kgo.Record{
		keyed(`{"op":"u","source":{},"after":{"id":1,"size":"L"}}`), keyed(`{"op":"u","source":{},"after":{"id":1,"size":` + unchanged + `}}`),
		keyed(`{"op":"d","source":{},"before":{"id":1}}`), keyed(`{"id":1} =>`),
	}
	seen := map[*row.Effect]bool{}
	ctx, buffer := t.Context(), make([]byte, 0, 1024)
	allocations := testing.AllocsPerRun(10, func() {
		for _, record := range records {
			_, err := e.Append(ctx, buffer, record)
			must(t, err)
			seen[e.Effect()] = true
		}
	})
	if allocations > 0 || len(seen) != 3 {
		t.Errorf("%v allocations a run, and %d effects", allocations, len(seen))
	}

	names := strings.Split("abcdefghijk", "")
	e = lastEncoder(t, config.Route{}, append(textColumns(names...), idColumn)...)
	for shape := range 1 << len(names) {
		value := `{"id":1`
		for i, name := range names {
			if shape>>i&1 == 1 {
				value += fmt.Sprintf(",%q:1", name)
			}
		}
		if got := showChange(t, e, keyed(value+"}")); strings.Count(got, "+") != strings.Count(value, ",") || len(e.effects.known) > maxEffects {
			t.Fatalf("%s} gives %s, with %d effects kept", value, got, len(e.effects.known))
		}
	}
}
