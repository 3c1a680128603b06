// Package workload generates the streams that the demo and the benchmark load.
// A row is a function of its number alone, so a duplicate equals its original,
// and the table that a stream must leave can be made without oncesink.
package workload

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// kind is a column's type.
type kind int

const (
	kindText kind = iota
	kindUUID
	kindJSON
	kindInteger
	kindMoney // in cents
	kindBool
	kindTime // in milliseconds since 1970
)

// kinds gives each kind's name in each schema language. Connect's is the inside of a field's schema.
var kinds = [...]struct{ sql, avro, protobuf, connect string }{
	kindText:    {"text", `"string"`, "string", `"type":"string"`},
	kindUUID:    {"uuid", `"string"`, "string", `"type":"string"`},
	kindJSON:    {"jsonb", `"string"`, "string", `"type":"string"`},
	kindInteger: {"bigint", `"long"`, "int64", `"type":"int64"`},
	kindBool:    {"boolean", `"boolean"`, "bool", `"type":"boolean"`},
	kindMoney: {"numeric(12,2)", `{"type":"bytes","logicalType":"decimal","precision":12,"scale":2}`, "string",
		`"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","version":1,"parameters":{"scale":"2"}`},
	kindTime: {"timestamptz", `{"type":"long","logicalType":"timestamp-millis"}`, "google.protobuf.Timestamp",
		`"type":"int64","name":"org.apache.kafka.connect.data.Timestamp","version":1`},
}

// cell is one value. Its text never needs escaping in JSON.
type cell struct {
	absent bool
	number int64
	text   []byte
}

type column struct {
	name string
	kind kind
	// optional columns are absent from half the rows. Only plain JSON can carry them.
	optional bool
	fill     func(c *cell, id int, random *rand.PCG)
}

// Shape is a table's columns and the way that their values are drawn.
type Shape struct {
	columns    []column
	keyColumns int // the first so many
}

// Epoch is the time of row 0. Each later row is a millisecond younger.
var Epoch = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

var (
	orderID      = column{name: "order_id", kind: kindText, fill: randomHex}
	orderDetails = []column{
		{name: "customer_id", kind: kindInteger, fill: below(10_000_000)},
		{name: "status", kind: kindText, fill: oneOf("placed", "paid", "shipped", "returned")},
		{name: "amount", kind: kindMoney, fill: below(50_000)},
		{name: "gift", kind: kindBool, fill: below(2)},
		{name: "created_at", kind: kindTime, fill: func(c *cell, id int, _ *rand.PCG) { c.number = Epoch.UnixMilli() + int64(id) }},
		{name: "note", kind: kindText, fill: prose(54)},
	}
)

// The shapes.
var (
	// Orders has 7 columns and a random text key, and is about 220 bytes of JSON.
	Orders = orders(orderID)
	// CoarseOrders is Orders with times in whole seconds, for sinks that drop the fractions.
	CoarseOrders = Orders.inWholeSeconds()
	// UUIDOrders is Orders with a uuid key.
	UUIDOrders = orders(column{name: "order_id", kind: kindUUID, fill: randomUUID})
	// TenantOrders is Orders with a key of two columns.
	TenantOrders = orders(column{name: "tenant_id", kind: kindInteger, fill: below(500)}, orderID)
	// Documents is Orders with 2 KB of jsonb.
	Documents = Orders.with(column{name: "document", kind: kindJSON, fill: document(2000)})
	// Megabytes is Orders with 1 MB of text.
	Megabytes = Orders.with(column{name: "body", kind: kindText, fill: prose(1_000_000)})
	// Columns50 is Orders widened with optional fields.
	Columns50 = widened(50)
	// Columns300 is Orders widened with optional fields.
	Columns300 = widened(300)
	// Lines is one text column, for the text format.
	Lines = &Shape{columns: []column{{name: "line", kind: kindText, fill: randomHex}}, keyColumns: 1}
)

func orders(key ...column) *Shape {
	return (&Shape{columns: key, keyColumns: len(key)}).with(orderDetails...)
}

func (s *Shape) with(more ...column) *Shape {
	return &Shape{columns: slices.Concat(s.columns, more), keyColumns: s.keyColumns}
}

func (s *Shape) inWholeSeconds() *Shape {
	coarse := s.with()
	for i, c := range s.columns {
		if c.kind == kindTime {
			coarse.columns[i].fill = func(value *cell, id int, random *rand.PCG) { c.fill(value, id-id%1000, random) }
		}
	}
	return coarse
}

func widened(width int) *Shape {
	var more []column
	for i := len(Orders.columns); i < width; i++ {
		c := orderDetails[i%(len(orderDetails)-1)] // all but the long note
		c.name, c.optional = fmt.Sprintf("%s_%d", c.name, i), true
		more = append(more, c)
	}
	return Orders.with(more...)
}

// Key returns the names of the key's columns, with commas between them.
func (s *Shape) Key() string {
	return join(s.columns[:s.keyColumns], ", ", func(_ int, c column) string { return c.name })
}

// Columns returns the column definitions of a CREATE TABLE, with no constraints.
func (s *Shape) Columns() string {
	return join(s.columns, ", ", func(_ int, c column) string { return c.name + " " + kinds[c.kind].sql })
}

// CreateTable returns the SQL for a table whose primary key is the shape's key.
func (s *Shape) CreateTable(name string) string {
	return fmt.Sprintf("create table %s (%s, primary key (%s))", name, s.Columns(), s.Key())
}

func join(columns []column, separator string, show func(int, column) string) string {
	parts := make([]string, len(columns))
	for i, c := range columns {
		parts[i] = show(i, c)
	}
	return strings.Join(parts, separator)
}

// draw fills a row, reusing its buffers.
func (s *Shape) draw(row []cell, id int) {
	random := rand.NewPCG(scatter(id, saltRow), uint64(id))
	for i, c := range s.columns {
		row[i] = cell{absent: c.optional && random.Uint64()&1 == 0, text: row[i].text[:0]}
		if !row[i].absent {
			c.fill(&row[i], id, random)
		}
	}
}

func below(n uint64) func(*cell, int, *rand.PCG) {
	return func(c *cell, _ int, random *rand.PCG) { c.number = int64(random.Uint64() % n) }
}

func oneOf(choices ...string) func(*cell, int, *rand.PCG) {
	return func(c *cell, _ int, random *rand.PCG) {
		c.text = append(c.text, choices[random.Uint64()%uint64(len(choices))]...)
	}
}

func randomUUID(c *cell, _ int, random *rand.PCG) {
	c.text = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(c.text, random.Uint64()), random.Uint64())
}

func randomHex(c *cell, id int, random *rand.PCG) {
	randomUUID(c, id, random)
	raw := [16]byte(c.text)
	c.text = hex.AppendEncode(c.text[:0], raw[:])
}

var words = strings.Fields(`leave at the door ring twice call before delivery after noon fragile wrap blue red large small
	second floor back gate neighbour parcel locker monday friday please thanks no plastic invoice office reception code`)

func appendProse(dst []byte, length int, random *rand.PCG) []byte {
	end := len(dst) + length
	for len(dst) < end {
		dst = append(append(dst, words[random.Uint64()%uint64(len(words))]...), ' ')
	}
	return dst[:end]
}

func prose(length int) func(*cell, int, *rand.PCG) {
	return func(c *cell, _ int, random *rand.PCG) { c.text = appendProse(c.text, length, random) }
}

func document(length int) func(*cell, int, *rand.PCG) {
	return func(c *cell, _ int, random *rand.PCG) {
		c.text = append(c.text, `{"items":[`...)
		for len(c.text) < length {
			c.text = fmt.Appendf(c.text, `{"sku":"%08x","quantity":%d,"tags":["new","sale"],"title":"`, uint32(random.Uint64()), random.Uint64()%9+1)
			c.text = append(appendProse(c.text, 40, random), `"},`...)
		}
		c.text = append(c.text[:len(c.text)-1], "]}"...)
	}
}
