package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"oncesink/config"
	"oncesink/internal/logging"
	"oncesink/internal/ui"
)

func describeProposal(r *initReport) string {
	var text strings.Builder
	format := string(r.Format)
	if r.Envelope != config.EnvelopeNone {
		format += " in a " + string(r.Envelope) + " envelope"
	}
	if r.Sampled == 0 {
		fmt.Fprintf(&text, "%s is empty, so this comes from its schema: %s.\n\n", r.Topic, format)
	} else {
		fmt.Fprintf(&text, "Sampled %s of %s: %s.\n\n", ui.Plural(r.Sampled, "record"), r.Topic, format)
	}
	columns := ui.NewTable("COLUMN", "FROM", "EXAMPLE")
	for _, c := range r.Columns {
		columns.Row(c.Name, ui.Shorten(c.Source, 48), ui.Shorten(c.Example, 38))
	}
	fmt.Fprintf(&text, "%s\nKey: %s\n%s", columns, logging.Escape(strings.Join(r.Key.Columns, ", ")), bullets(r.Key.Reasons))
	if len(r.Key.Others) > 0 {
		others := ui.NewTable("OTHER CANDIDATES", "DISTINCT", "IDENTICAL REPEATS", "DIFFERENT REPEATS").AlignRight(1, 2, 3)
		for _, c := range r.Key.Others {
			others.Row(strings.Join(c.Columns, ", "), ui.Count(c.Distinct), ui.Count(c.Identical), ui.Count(c.Different))
		}
		text.WriteString("\n" + indented("  ", others.String()))
	}
	if len(r.Notes) > 0 {
		text.WriteString("\nTo confirm:\n" + bullets(r.Notes))
	}

	var next []string
	switch {
	case r.SQL == "":
		fmt.Fprintf(&text, "\nThe table %s exists, and needs no change.\n", r.Table)
	case r.Applied:
		text.WriteString("\nSQL, applied:\n\n" + indented("", r.SQL))
	default:
		text.WriteString("\nSQL:\n\n" + indented("", r.SQL))
		next = append(next, "Run the SQL. --apply does, and --sql prints it alone.")
	}
	if r.Written == "" {
		text.WriteString("\nConfiguration:\n\n" + r.Config)
		next = append(next, "Save the configuration. -o oncesink.yaml does.")
	} else {
		fmt.Fprintf(&text, "\nConfiguration, written to %s:\n\n%s", logging.Escape(r.Written), r.Config)
	}
	for _, name := range r.Variables {
		if os.Getenv(name) == "" {
			next = append(next, "Set "+name+" in the environment.")
		}
	}
	next = append(next, "oncesink check -c "+cmp.Or(r.Written, "oncesink.yaml"))
	return text.String() + "\nNext:\n" + bullets(next)
}

func bullets(items []string) string {
	var text strings.Builder
	for _, item := range items {
		text.WriteString("  - " + logging.Escape(item) + "\n")
	}
	return text.String()
}

// indented puts prefix before each line, and spells out what a terminal would obey.
func indented(prefix, lines string) string {
	var text strings.Builder
	for line := range strings.Lines(lines) {
		text.WriteString(strings.TrimRight(prefix+logging.Escape(strings.TrimSuffix(line, "\n")), " ") + "\n")
	}
	return text.String()
}
