package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"oncesink/config"
	"oncesink/consumer/repair"
	"oncesink/internal/ui"
)

// fillReport is the result of replay --fill, or of its dry run.
type fillReport struct {
	DryRun   bool `json:"dry_run"`
	Resumed  bool `json:"resumed"`
	Finished bool `json:"finished"`
	repair.FillCounts
	Routes []*repair.RouteFill `json:"routes"`
	*repair.Scope
}

func (f *replayFlags) runFill(cmd *cobra.Command, cfg *config.Config, sel repair.Selection) (err error) {
	cfg.Redis = config.Redis{}
	opts := repair.FillOptions{DryRun: f.dryRun}
	for _, name := range f.fill {
		opts.Columns = append(opts.Columns, strings.TrimSpace(name))
	}
	began := time.Now()
	var filled *repair.Filled
	failure := f.withConsumer(cmd, cfg, func(c *repair.Repairer, progress *ui.Progress) (err error) {
		opts.ReplayOptions = repair.ReplayOptions{Selection: sel, Rate: int(f.rate), Restart: f.restart, Progress: progress}
		filled, err = c.Fill(cmd.Context(), opts)
		return err
	})
	if filled == nil || f.dryRun && failure != nil {
		return failure
	}
	report := fillReport{DryRun: f.dryRun, Resumed: filled.Resumed, Finished: failure == nil, Routes: filled.Routes, Scope: filled.Scope}
	for _, r := range filled.Routes {
		report.Add(r.FillCounts)
	}
	if out := cmd.OutOrStdout(); f.asJSON {
		err = ui.JSON(out, report)
	} else {
		_, err = io.WriteString(out, report.text(time.Since(began), ui.Width(out)))
	}
	if failure != nil {
		return resumable(failure)
	}
	return errors.Join(err, rangeRemoved(report.Scope), report.unfilled())
}

func (r fillReport) text(took time.Duration, width int) string {
	var text strings.Builder
	text.WriteString(describeReplayScope(r.Scope, r.Resumed))
	totals := ui.NewTable("ROUTE", "TABLE", "FILLED", "NO VALUE", "REFUSED", "UNMATCHED").AlignRight(2, 3, 4, 5)
	for _, route := range r.Routes {
		totals.Row(route.Route, route.Table,
			ui.Count(route.Filled), ui.Count(route.NoValue), ui.Count(route.Refused), ui.Count(route.Unmatched))
		if route.Refused == 0 {
			continue
		}
		refusals := ui.NewTable("TOPIC", "PARTITION", "OFFSET", "REASON").AlignRight(1, 2).Wrap(width)
		for _, one := range route.Refusals {
			refusals.Row(one.Topic, fmt.Sprint(one.Partition), fmt.Sprint(one.Offset), ui.Shorten(one.Reason, reasonWidth))
		}
		fmt.Fprintf(&text, "\n%s: %s refused\n%s", ui.Shorten(route.Table, 200), ui.Plural(route.Refused, "record"), refusals)
		if more := route.Refused - int64(len(route.Refusals)); more > 0 {
			fmt.Fprintf(&text, "… and %s more.\n", ui.Count(more))
		}
	}
	text.WriteString("\n" + totals.String() + "\n")
	if r.DryRun {
		fmt.Fprintf(&text, "Dry run: %s would be filled, if Postgres takes the values. Nothing was written.\n", ui.Plural(r.Filled, "row"))
	} else {
		fmt.Fprintf(&text, "%s filled, in %s.\n", ui.Plural(r.Filled, "row"), ui.Duration(took))
	}
	if r.FromDiffering > 0 {
		fmt.Fprintf(&text, "Among them: %s matching no record in the other columns, for which the key's first record counts.\n",
			ui.Plural(r.FromDiffering, "row"))
	}
	if r.NoRow > 0 {
		fmt.Fprintf(&text, "%s with no row; a replay without --fill restores rows.\n", ui.Plural(r.NoRow, "record"))
	}
	return text.String()
}

// unfilled says why rows are still NULL that should not be, or returns nil.
func (r fillReport) unfilled() error {
	var problems []error
	for _, route := range r.Routes {
		if route.Refused > 0 {
			problems = append(problems, fmt.Errorf("route %s: %s refused; mend the column or its mapping, and run the same command again",
				route.Route, ui.Plural(route.Refused, "record")))
		}
		if route.Unmatched > 0 {
			problems = append(problems, fmt.Errorf("route %s: %s left NULL, which a record outside the range may have made; "+
				"fill from earliest, with no --to, --topic or --partition", route.Route, ui.Plural(route.Unmatched, "row")))
		}
		if len(route.NeverValued) > 0 && route.Refused == 0 {
			problems = append(problems, fmt.Errorf("route %s: no record has a value for %s; `oncesink check` shows how columns are filled",
				route.Route, strings.Join(route.NeverValued, ", ")))
		}
	}
	return errors.Join(problems...)
}
