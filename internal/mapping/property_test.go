package mapping

import (
	"encoding/json"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"pgregory.net/rapid"

	"oncesink/config"
	"oncesink/internal/row"
)

// seed makes a run repeatable, unless -rapid.seed asks for another.
func seed(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		must(t, flag.Set("rapid.seed", "1"))
	}
}

func matching(patterns ...string) *rapid.Generator[string] {
	var generators []*rapid.Generator[string]
	for _, pattern := range patterns {
		generators = append(generators, rapid.StringMatching(pattern))
	}
	return rapid.OneOf(generators...)
}

func quoted(t failer, text string) string {
	field, err := json.Marshal(text)
	must(t, err)
	return string(field)
}

// agreeOnText checks that a field is rejected only where Postgres refuses the text, and otherwise reads the same.
func (s *server) agreeOnText(t failer, route config.Route, typeName, field, text string) {
	t.Helper()
	column, cell, rejected := encodeField(t, route, row.Column{Type: s.typeOf(t, typeName)}, field)
	if rejected == nil {
		s.agree(t, typeName, column, cell, text)
	} else if want := s.read(t, s.oracle, typeName, []byte(text), pgx.TextFormatCode); !want.refused {
		t.Fatalf("%s: %s is rejected (%v), and Postgres reads it as %s", typeName, field, rejected, want)
	}
}

func TestTunedEncodersAgreeWithTextInput(t *testing.T) {
	const (
		day    = `(19[0-9]{2}|20[0-9]{2}|[0-9]{4}|[1-9][0-9]{4}|4713|4714)-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])`
		clock  = `(([01][0-9]|2[0-3]):[0-5][0-9]|23:59|24:00)(:([0-5][0-9]|59|60|00)(\.([0-9]{1,9}|[0-9]{6}5|9{6,8}|[0-9]{0,3}5))?)?`
		offset = `(Z|[+-](0[0-9]|1[0-6])(:?[0-5][0-9])?)`
	)
	integers := matching(`-?[1-9][0-9]{0,19}`, ` ?[+-]?[0-9]{1,6} ?`, `-?(3276|214748364|922337203685477580)[6-9]`)
	numbers := matching(`-?(0|[1-9][0-9]{0,24})(\.[0-9]{1,24})?([eE][+-]?[0-9]{1,2})?`, `-?[09]{0,5}\.[0459]{0,7}`,
		`[0-9]\.[0-9]{1,3}e-?(3[0-9]|4[0-9]|3[0-2][0-9])`, `NaN|nan|[+-]?(inf|Infinity)|-?0(\.0+)?(e-?[0-9]{2})?`)
	text := rapid.String()
	documents := matching(`\{"[a-c]":(-?[1-9][0-9]{0,20}(\.[0-9]{1,3})?|null|\[true, "\\u00e9\\n"\]), ?"[a-c]":"[a-zé]*(\\\\u0000)?"\}`)
	seed(t)
	s := newServer(t, testTypes)
	for _, c := range []struct {
		types []string
		input *rapid.Generator[string]
	}{
		{[]string{"int2", "int4", "int8"}, integers},
		{[]string{"numeric", "numeric(6,2)", "numeric(30,10)", "numeric(5,-2)", "numeric(3,5)", "float4", "float8"}, numbers},
		{[]string{"text", "varchar", "bpchar", "citext"}, text},
		{[]string{"name", "mood"}, matching(`ok|sad|[a-z]{0,63}`)},
		{[]string{"bool"}, matching(`(?i) ?(t|tr|true|y|yes|n|no|o|on|of|off|f|fal|false|0|1|2|x|truer|) ?`)},
		{[]string{"uuid"}, matching(`([0-9a-fA-F]{4}-?){7}[0-9a-f]{4}`, `\{[0-9a-f]{32}\}?`, `[0-9a-g-]{31,36}`)},
		{[]string{"bytea"}, matching(`\\x([0-9a-fA-F]{2} ?){0,8}[0g]?`, `([a-zé ]|\\\\|\\[0-4][0-8][0-7]|\\){0,8}`)},
		{[]string{"json", "jsonb"}, documents},
		{[]string{"date"}, matching(day+`( BC)?`, `-?infinity`, `587489[78]-12-31`)},
		{[]string{"timestamp", "timestamp(0)", "timestamp(3)"}, matching(day+`([ T]`+clock+`)?( BC)?`, `-?infinity`)},
		{[]string{"timestamptz", "timestamptz(2)"}, matching(day+`[ T]`+clock+offset+`?( BC)?`, `29427[67]-12-31 23:59:59`)},
		{[]string{"time", "time(1)"}, matching(clock)},
		{[]string{"timetz", "timetz(3)"}, matching(clock + offset + `?`)},
	} {
		for _, typeName := range c.types {
			t.Run(typeName, rapid.MakeCheck(func(t *rapid.T) {
				input := c.input.Draw(t, "input")
				field := quoted(t, input)
				bare := c.input == integers || c.input == numbers
				if c.input == documents || bare && json.Valid([]byte(input)) && rapid.Bool().Draw(t, "bare") {
					field = input
				}
				s.agreeOnText(t, config.Route{}, typeName, field, input)
			}))
		}
	}
}

func TestClockChangesResolveAsInPostgres(t *testing.T) {
	seed(t)
	s := newServer(t, "")
	for _, name := range []string{"America/New_York", "Europe/Dublin", "Australia/Lord_Howe", "America/Sao_Paulo", "Pacific/Apia"} {
		location := zone(t, name)
		_, err := s.oracle.Exec(t.Context(), "select set_config('timezone', $1, false)", name)
		must(t, err)
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			start := time.Date(rapid.IntRange(2005, 2018).Draw(t, "year"), time.Month(rapid.IntRange(1, 12).Draw(t, "month")), 1, 0, 0, 0, 0, location)
			_, change := start.ZoneBounds()
			wall, err := time.Parse(time.DateTime, change.Format(time.DateTime))
			must(t, err)
			input := wall.Add(time.Duration(rapid.IntRange(-8, 8).Draw(t, "quarters")) * 15 * time.Minute).Format(time.DateTime)
			s.agreeOnText(t, config.Route{TimeZone: location}, "timestamptz", quoted(t, input), input)
		}))
	}
}

func TestEpochsAgreeWithTheTimesThatTheyCount(t *testing.T) {
	seed(t)
	s := newServer(t, "")
	rapid.Check(t, func(t *rapid.T) {
		nanos := rapid.Int64().Draw(t, "nanos")
		unit := rapid.SampledFrom([]config.Epoch{config.EpochSeconds, config.EpochMillis, config.EpochMicros, config.EpochNanos}).Draw(t, "unit")
		places, _ := secondPlaces(unit)
		route := config.Route{Columns: map[string]config.Column{"v": {Epoch: unit}}}
		s.agreeOnText(t, route, "timestamptz", fmt.Sprintf("%de%d", nanos, places-9), time.Unix(0, nanos).UTC().Format(time.RFC3339Nano))
	})
}

func TestRewrittenLiteralsKeepTheirMeaning(t *testing.T) {
	const (
		item  = `( ?([a-c]{1,2}( b)?|NULL|"([a, {}()]|\\"|\\\\|NULL){0,3}"|a\\,) ?)`
		field = `([a-c ]{0,2}|"([a, ()]|""|\\"|\\\\){0,3}"|a\\,)`
	)
	seed(t)
	// Literals of name are rewritten, since its text input cuts.
	s := newServer(t, "create type pair as (a name, b text)")
	for typeName, input := range map[string]*rapid.Generator[string]{
		"name[]": matching(`\{(`+item+`(,`+item+`){0,3})?\}`, `\{\{`+item+`\}, ?\{`+item+`\}\}`),
		"pair":   matching(`\(` + field + `(,` + field + `){0,2}\)`),
	} {
		t.Run(typeName, rapid.MakeCheck(func(t *rapid.T) {
			literal := input.Draw(t, "literal")
			s.agreeOnText(t, config.Route{}, typeName, quoted(t, literal), literal)
		}))
	}
}

func TestEqualKeysHaveEqualCells(t *testing.T) {
	s := newServer(t, "")
	for typeName, spellings := range map[string]string{
		"int8":         `10|"10"|1e1|10.0|"+010"`,
		"numeric(6,2)": `1.1|1.10|"1.1000"|11e-1`,
		"char(4)":      `"a"|"a "|"a   "`,
		"float8":       `0|-0|0.0`,
		"uuid":         `"6F9619FF-8B86-D011-B42D-00C04FC964FF"|"{6f9619ff8b86d011b42d00c04fc964ff}"`,
		"timestamptz":  `"2026-03-01"|"2026-03-01T05:30:00.0+05:30"`,
	} {
		cells := map[string]bool{}
		for field := range strings.SplitSeq(spellings, "|") {
			_, cell, rejected := encodeField(t, config.Route{}, row.Column{Type: s.typeOf(t, typeName), Key: true}, field)
			if rejected != nil {
				t.Fatal(rejected)
			}
			cells[string(cell)] = true
		}
		if len(cells) != 1 {
			t.Errorf("%s: %s gave %d different cells", typeName, spellings, len(cells))
		}
	}
}
