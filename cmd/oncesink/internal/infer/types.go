package infer

import (
	"bytes"
	"context"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/internal/decode"
	"oncesink/internal/mapping"
	"oncesink/internal/row"
)

// sqlType is a type that a proposal may use. None has a length or a precision,
// which a later record could outgrow.
type sqlType struct {
	sql string
	*row.Type
	// extension is the one that the type comes from, if any.
	extension string
}

func baseType(sql, name string, oid uint32) sqlType {
	return sqlType{sql: sql, Type: &row.Type{OID: oid, Name: name, Modifier: -1, Delimiter: ','}}
}

var (
	textType        = baseType("text", "text", pgtype.TextOID)
	bigintType      = baseType("bigint", "int8", pgtype.Int8OID)
	numericType     = baseType("numeric", "numeric", pgtype.NumericOID)
	doubleType      = baseType("double precision", "float8", pgtype.Float8OID)
	uuidType        = baseType("uuid", "uuid", pgtype.UUIDOID)
	dateType        = baseType("date", "date", pgtype.DateOID)
	timestamptzType = baseType("timestamptz", "timestamptz", pgtype.TimestamptzOID)
	jsonbType       = baseType("jsonb", "jsonb", pgtype.JSONBOID)
	// jsonType is the last resort: unlike text and jsonb, it can hold \u0000.
	jsonType      = baseType("json", "json", pgtype.JSONOID)
	textArrayType = sqlType{
		sql:  "text[]",
		Type: &row.Type{OID: pgtype.TextArrayOID, Name: "_text", Kind: row.Array, Modifier: -1, Elem: textType.Type},
	}

	// declaredTypes are those of the kinds that leave no doubt.
	declaredTypes = map[decode.Kind]sqlType{
		decode.Bool: baseType("boolean", "bool", pgtype.BoolOID), decode.Bytes: baseType("bytea", "bytea", pgtype.ByteaOID),
		decode.Float32: doubleType, decode.Float64: doubleType, decode.Decimal: numericType, decode.UUID: uuidType,
		decode.Date: dateType, decode.Time: baseType("time", "time", pgtype.TimeOID), decode.Timestamp: timestamptzType,
		decode.LocalTimestamp: baseType("timestamp", "timestamp", pgtype.TimestampOID),
		decode.Interval:       baseType("interval", "interval", pgtype.IntervalOID),
		decode.Bits:           baseType("varbit", "varbit", pgtype.VarbitOID),
	}

	// specialSyntax is that of the values which a date or a number can only give as text.
	specialSyntax = regexp.MustCompile(`^(-?[iI]nfinity|NaN)$`)

	uuidSyntax = regexp.MustCompile(`^(?i)[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$`)
	// dateSyntax only keeps codes and versions from passing for dates; the encoder has the last word.
	dateSyntax  = regexp.MustCompile(`^(\d{4}|[-+]\d{4,7})[-/.年]\d\d?[-/.月]\d|^\d\d?[-/.]\d\d?[-/.]\d{4}|\pL{3}.*\b\d{4}\b|^\d{8}T\d{4}`)
	clockSyntax = regexp.MustCompile(`\d:\d\d|\dT\d`)
	zoneSyntax  = regexp.MustCompile(`(?i):\d\d(\.\d+)? ?([ap]m )?([-+]\d|z|[a-z]{3})|T\d+(z|[-+])`)

	timeWords    = strings.Fields("at ts time timestamp date datetime day epoch created updated modified deleted expires expiry since until when iat exp")
	measureWords = strings.Fields("amount price total subtotal cost balance fee tax discount rate ratio percent score value weight " +
		"height width length distance speed temp temperature lat latitude lon lng longitude duration")
)

// seenKinds are the sample's kinds, and the schema's where they say more.
func (f *field) seenKinds() kinds {
	if f.kinds == 0 && f.declared == decode.Null && len(f.values) > 0 {
		return kindsOf(decode.String)
	}
	if f.declared == decode.Null {
		return f.kinds
	}
	if f.declared != decode.Object && f.kinds.within(decode.String, decode.Number) && f.declared != decode.String {
		return kindsOf(f.declared) // JSON has no other way to write it
	}
	return f.kinds | kindsOf(f.declared)
}

// count returns how many values match, a string being taken without its quotes.
func (f *field) count(matches func([]byte) bool) (n int) {
	for _, value := range f.values {
		if matches(bytes.Trim(value, `"`)) {
			n++
		}
	}
	return n
}

func (f *field) every(matches func([]byte) bool) bool {
	return len(f.values) > 0 && f.count(matches) == len(f.values)
}

// likelyTypes lists the types that may suit a field, the most exact first.
func (f *field) likelyTypes() []sqlType {
	if t, ok := f.shapedType(); ok {
		return []sqlType{t, jsonbType}
	}
	seen := f.seenKinds()
	for kind, t := range declaredTypes {
		if seen.within(kind) {
			return []sqlType{t, textType}
		}
	}
	switch {
	case seen.within(decode.Time, decode.Interval): // MySQL's TIME may be negative, or longer than a day.
		return []sqlType{declaredTypes[decode.Interval], textType}
	case seen.within(decode.Array) && f.items.within(decode.String):
		return []sqlType{textArrayType, jsonbType}
	case seen == 0 || seen&kindsOf(decode.Object, decode.Array) != 0:
		return []sqlType{jsonbType}
	}
	var types []sqlType
	if seen.within(decode.Int, decode.Number, decode.String) && f.looksLikeTime() {
		if unit := f.epoch(); unit == config.EpochDays || unit == "" && f.count(clockSyntax.Match) == 0 {
			types = append(types, dateType)
		} else {
			types = append(types, timestamptzType)
		}
	}
	// JSON writes 12.0 as 12, so whole prices in a sample promise nothing.
	whole := seen.within(decode.Int) || seen.within(decode.Int, decode.Number) && !slices.Contains(measureWords, lastWord(f.name)) &&
		f.count(func(v []byte) bool { return bytes.ContainsAny(v, ".eE") }) == 0
	switch {
	case whole:
		types = append(types, bigintType, numericType)
	case seen.within(decode.Int, decode.Number, decode.Decimal, decode.Float32, decode.Float64):
		types = append(types, numericType)
	case seen.within(decode.String) && f.every(uuidSyntax.Match):
		types = append(types, uuidType)
	}
	return append(types, textType)
}

// looksLikeTime asks of a number that its name says so too: an id may be of any size.
func (f *field) looksLikeTime() bool {
	counts := hasWord(f.name, timeWords...) && lastWord(f.name) != "id" && f.epoch() != ""
	return f.kinds != 0 && f.every(func(v []byte) bool {
		_, isNumber := number(v)
		return counts && isNumber || dateSyntax.Match(v) || specialSyntax.Match(v)
	})
}

func number(text []byte) (float64, bool) {
	n, err := strconv.ParseFloat(string(text), 64)
	return n, err == nil && !math.IsNaN(n)
}

// epoch returns the unit that puts all of a field's numbers, zeros aside, between 1990 and 2100.
func (f *field) epoch() config.Epoch {
	const from, to = 631152000, 4102444800
	lowest, highest := math.Inf(1), math.Inf(-1)
	for _, value := range f.values {
		if n, ok := number(bytes.Trim(value, `"`)); ok && n != 0 {
			lowest, highest = min(lowest, n), max(highest, n)
		}
	}
	for unit, perSecond := range map[config.Epoch]float64{
		config.EpochDays: 1.0 / 86400, config.EpochSeconds: 1, config.EpochMillis: 1e3, config.EpochMicros: 1e6, config.EpochNanos: 1e9,
	} {
		if from*perSecond <= lowest && lowest <= highest && highest <= to*perSecond && (unit != config.EpochDays || hasWord(f.name, "date", "day")) {
			return unit
		}
	}
	return ""
}

// settingsFor returns the entry with which a type takes all of a field's values, if one does.
func (s *study) settingsFor(f *field, t *row.Type) (entry config.Column, fits bool) {
	temporal := slices.Contains([]uint32{pgtype.DateOID, pgtype.TimestampOID, pgtype.TimestamptzOID}, t.OID)
	if temporal {
		entry.Epoch = f.epoch()
	}
	if _, fits = s.try(f, row.Column{Type: t}, entry); fits || !temporal {
		return entry, fits
	}
	// An order is known only from a date that the other order cannot read.
	dmy, mdy := entry, entry
	dmy.DateOrder, mdy.DateOrder = config.DateOrderDMY, config.DateOrderMDY
	_, dayFirst := s.try(f, row.Column{Type: t}, dmy)
	_, monthFirst := s.try(f, row.Column{Type: t}, mdy)
	switch {
	case dayFirst && monthFirst:
		s.note("%s holds dates whose day and month could be either way round: to load them as dates, set date_order.", f.source)
	case dayFirst:
		return dmy, true
	case monthFirst:
		return mdy, true
	}
	return entry, false
}

// try encodes each of a field's values for a column, and returns the cells by record.
func (s *study) try(f *field, column row.Column, entry config.Column) (map[int]string, bool) {
	column.Name, column.Generated, entry.From = "v", false, string(mapping.RootValue)
	route := config.Route{TimeZone: s.Route.TimeZone, Columns: map[string]config.Column{column.Name: entry}}
	decoder, err := decode.NewDecoder(route, config.Limits{}, nil)
	if err != nil {
		return nil, false
	}
	plan, err := mapping.NewPlan(route, []row.Column{column}, decoder, nil)
	if err != nil {
		return nil, false
	}
	encoder, cells := plan.NewEncoder(), make(map[int]string, len(f.values))
	var r []byte
	for at, value := range f.values {
		// With no registry, nothing here waits.
		if r, err = encoder.Append(context.Background(), r[:0], &kgo.Record{Value: value}); err != nil {
			return nil, false
		}
		cells[at] = string(r)
	}
	return cells, true
}
