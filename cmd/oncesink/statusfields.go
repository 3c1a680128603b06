package main

import (
	"strings"

	"oncesink/cmd/oncesink/internal/check"
	"oncesink/cmd/oncesink/internal/status"
	"oncesink/internal/ui"
)

// describeFields returns a table of what the samples show to be left out, or "" where nothing is.
func describeFields(samples []status.Fields) string {
	const width = 300
	table, rows := ui.NewTable("ROUTE", "LEFT OUT"), 0
	add := func(route, text string) {
		table.Row(route, ui.Shorten(text, width))
		rows++
	}
	for _, f := range samples {
		for _, u := range f.Unmatched {
			add(f.Route, check.DescribeUnmatched(u))
		}
		if len(f.Unmapped) > 0 {
			add(f.Route, "fields that fill no column: "+strings.Join(f.Unmapped, ", "))
		}
		if f.Problem != "" {
			add(f.Route, "unknown, as no records could be tried: "+strings.Join(strings.Fields(f.Problem), " "))
		}
	}
	if rows == 0 {
		return ""
	}
	return "\n" + table.String()
}
