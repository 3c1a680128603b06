package mapping

import (
	"slices"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/internal/decode"
	"oncesink/internal/row"
)

func TestKeysOfAMapAreNeverReported(t *testing.T) {
	route := config.Route{Columns: map[string]config.Column{"x": {From: "value.m.x"}, "y": {From: "value.cards.y"}}}
	decoder, err := decode.NewDecoder(route, config.Limits{RecordBytes: 1 << 20}, nil)
	if err != nil {
		t.Fatal(err)
	}
	var reported []string
	columns := []row.Column{{Name: "x", Type: base(pgtype.Int4OID)}, {Name: "y", Type: base(pgtype.Int4OID)}}
	plan, err := NewPlan(route, columns, decoder, func(field string) { reported = append(reported, field) })
	if err != nil {
		t.Fatal(err)
	}
	const value = `{"bob@example.com":1,"@timestamp":1,"名前":1,"cards":{"4111111111111111":1},"m":{"x":1,"line_2":1,"content-type":1,
		"alice@example.com":1,"user_4815162342":1,"f47ac10b-58cc-4372-a567-0e02b2c3d479":1,"Ann Lee":1,"10.0.0.1":1,"":1}}`
	if _, err := plan.NewEncoder().Append(t.Context(), nil, &kgo.Record{Value: []byte(value)}); err != nil {
		t.Fatal(err)
	}
	want := []string{OtherFields, "@timestamp", "cards.*", "m.*", "m.content-type", "m.line_2", "名前"}
	if got := slices.Compact(slices.Sorted(slices.Values(reported))); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if unmatched := plan.Unmatched(); len(unmatched) != 1 || unmatched[0].Nearest != "" {
		t.Errorf("unmatched: %+v", unmatched)
	}
}
