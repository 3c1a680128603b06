package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"oncesink/config"
	"oncesink/consumer/repair"
	"oncesink/consumer/repair/audit"
	"oncesink/consumer/route"
	"oncesink/internal/ui"
	"oncesink/sink/admin"
)

func init() { commands = append(commands, replayCommand) }

type replayFlags struct {
	rangeFlags
	dryRun, restart, asJSON bool
	fill                    []string
}

func replayCommand(s *settings) *cobra.Command {
	var f replayFlags
	cmd := &cobra.Command{
		Use:   "replay --from earliest|TIME|OFFSET",
		Short: "Read a range again and restore the rows that are missing",
		Long: `Read a range of the routes' topics again, and write the rows that are missing:
rows that were deleted on purpose too. Stored rows stay as they are.

With --fill it adds no row. It sets those columns where they are NULL, from the
record that made each row: use it after adding a column or mending its mapping.

A replay runs beside the live group and never moves it. It stops at the group's
checkpoint, or at the end of the log if the group has none. An interrupted
replay resumes when the same command is run again within a day.

It exits 1 if retention has removed offsets that --from asks for, if it
rejects most records that were not dead letters already, or if a row that needs
filling could not be filled.

` + boundsHelp,
		Example: `  oncesink replay -c oncesink.yaml --from earliest --dry-run
  oncesink replay -c oncesink.yaml --from 2h --route orders --rate 5000
  oncesink replay -c oncesink.yaml --partition 3 --from 18200 --to 18300
  oncesink replay -c oncesink.yaml --from earliest --route orders --fill coupon`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.register(cmd, s, "(required)")
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "count what would be restored, and write nothing")
	cmd.Flags().BoolVar(&f.restart, "restart", false, "start afresh instead of resuming an interrupted replay")
	cmd.Flags().StringSliceVar(&f.fill, "fill", nil, "set these `columns` where they are NULL, instead of restoring rows")
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print JSON")
	suggest(cmd, "fill")
	return cmd
}

// replayReport is the result of a replay, or of its dry run.
type replayReport struct {
	DryRun   bool `json:"dry_run"`
	Resumed  bool `json:"resumed"`
	Finished bool `json:"finished"`
	restoration
	*repair.Scope
}

func (f *replayFlags) run(cmd *cobra.Command) error {
	if !cmd.Flags().Changed("from") {
		return usageError{errors.New("say where to start: --from earliest, a time such as 2026-03-01 or 2h, or an offset")}
	}
	sel, err := f.selection(cmd)
	if err != nil {
		return err
	}
	cfg, err := f.load(cmd)
	if err != nil {
		return err
	}
	if f.dryRun {
		cfg.Redis = config.Redis{}
	}
	if len(f.fill) > 0 {
		return f.runFill(cmd, cfg, sel)
	}
	began := time.Now()
	var replayed *repair.Replayed
	var misfit error
	failure := f.withConsumer(cmd, cfg, func(c *repair.Repairer, progress *ui.Progress) error {
		before, err := lettersByRoute(cmd.Context(), c)
		if err != nil {
			return err
		}
		if f.dryRun {
			replayed, err = audit.DryRun(cmd.Context(), c, cfg.Routes, repair.InspectOptions{Selection: sel, Rate: int(f.rate), Progress: progress})
		} else {
			replayed, err = c.Replay(cmd.Context(), repair.ReplayOptions{Selection: sel, Rate: int(f.rate), Restart: f.restart, Progress: progress})
		}
		if err == nil {
			misfit = f.mostlyRejected(cmd.Context(), c, replayed.Routes, before)
		}
		return err
	})
	if replayed == nil {
		return failure
	}
	report := replayReport{f.dryRun, replayed.Resumed, failure == nil, newRestoration(replayed.Routes), replayed.Scope}
	if f.asJSON {
		err = ui.JSON(cmd.OutOrStdout(), report)
	} else {
		_, err = io.WriteString(cmd.OutOrStdout(), report.text(time.Since(began)))
	}
	if failure != nil {
		return resumable(failure)
	}
	return errors.Join(err, rangeRemoved(report.Scope), misfit)
}

func resumable(failure error) error {
	return fmt.Errorf("%w; run the same command again to resume", failure)
}

// rangeRemoved fails a replay that could not read all that it was asked to. To
// start at earliest is to ask only for what Kafka has at that moment.
func rangeRemoved(scope *repair.Scope) error {
	offsets := ui.Plural(scope.RemovedLen(), "offset")
	const hint = "the rest was read, and --from earliest asks for no more than Kafka has"
	switch from := scope.Selection.From; {
	case scope.Overtaken:
		return errors.New("retention removed records of the range before the replay reached them; the rest was read")
	case len(scope.Removed) == 0:
	case from.IsOffset():
		return fmt.Errorf("retention has removed %s of the range; %s", offsets, hint)
	case from.IsTime():
		return fmt.Errorf("the range starts before the oldest record, and retention has removed %s that may have been in it; %s",
			offsets, hint)
	}
	return nil
}

// letterCounts holds the number of dead letters by the name of their route.
type letterCounts map[string]int64

func lettersByRoute(ctx context.Context, c *repair.Repairer) (letterCounts, error) {
	sources, err := admin.LetterSources(ctx, c.DB, admin.LetterFilter{Routes: c.Config.Routes})
	counts := letterCounts{}
	for _, source := range sources {
		counts[source.Route] += source.Count
	}
	return counts, err
}

// mostlyRejected fails a replay whose table or configuration does not fit the
// records. Those that were dead letters before it began say nothing new about that.
func (f *replayFlags) mostlyRejected(ctx context.Context, c *repair.Repairer, routes []route.Result, before letterCounts) error {
	after, err := lettersByRoute(ctx, c)
	if err != nil {
		return err
	}
	var problems []error
	for _, r := range routes {
		// A record has one letter however often it is rejected, and the live group may have added others.
		added := min(after[r.Route]-before[r.Route], r.Rejected)
		if f.dryRun { // It stores no letter, but would add at least these.
			added = r.Rejected - before[r.Route]
		}
		if accepted := r.Read() - r.Rejected - r.Skipped; added > accepted {
			problems = append(problems, fmt.Errorf("route %s rejects most records (%s of %s)",
				r.Route, ui.Count(added), ui.Count(added+accepted)))
		}
	}
	return errors.Join(problems...)
}

func describeReplayScope(scope *repair.Scope, resumed bool) string {
	if resumed {
		return describeScope(scope) + "Resumed an interrupted replay: the counts leave out what it had read.\n"
	}
	return describeScope(scope)
}

func (r replayReport) text(took time.Duration) string {
	text := describeReplayScope(r.Scope, r.Resumed) + "\n" + r.table() + "\n"
	if r.DryRun {
		return text + fmt.Sprintf("Dry run: %s would be restored, %s%s already there, %s would be rejected. Nothing was written.\n",
			ui.Count(r.Restored), r.changes("would be "), ui.Count(r.AlreadyThere), ui.Count(r.Rejected))
	}
	return text + r.summary(took)
}

// outcomeCounts is what became of records that were written again.
type outcomeCounts struct {
	Restored int64 `json:"restored"`
	// Updated, Deleted and Stale count only under keep: last.
	Updated      int64 `json:"updated,omitempty"`
	Deleted      int64 `json:"deleted,omitempty"`
	Stale        int64 `json:"stale,omitempty"`
	AlreadyThere int64 `json:"already_there"`
	Rejected     int64 `json:"rejected"`
	Skipped      int64 `json:"skipped"`
}

func countsOf(c route.Counts) outcomeCounts {
	return outcomeCounts{c.Inserted, c.Updated, c.Deleted, c.Stale, c.Duplicates, c.Rejected, c.Skipped}
}

func (c outcomeCounts) hasChanges() bool { return c.Updated+c.Deleted+c.Stale > 0 }

// changes is the part of a summary that only keep: last has.
func (c outcomeCounts) changes(verb string) string {
	if !c.hasChanges() {
		return ""
	}
	return fmt.Sprintf("%s %supdated, %s %[2]sdeleted, %[4]s stale, ", ui.Count(c.Updated), verb, ui.Count(c.Deleted), ui.Count(c.Stale))
}

type routeRestoration struct {
	Route string `json:"route"`
	Table string `json:"table"`
	outcomeCounts
}

// restoration is what a replay or a retry did, in all and by route.
type restoration struct {
	outcomeCounts
	Routes []routeRestoration `json:"routes"`
}

func newRestoration(routes []route.Result) (all restoration) {
	var total route.Counts
	for _, r := range routes {
		all.Routes = append(all.Routes, routeRestoration{r.Route, r.Table, countsOf(r.Counts)})
		total.Add(r.Counts)
	}
	all.outcomeCounts = countsOf(total)
	return all
}

func (all restoration) table() string {
	shown := func(cells ...string) []string {
		if all.hasChanges() {
			return cells
		}
		return slices.Delete(cells, 3, 6)
	}
	table := ui.NewTable(shown("ROUTE", "TABLE", "RESTORED", "UPDATED", "DELETED", "STALE", "ALREADY THERE", "REJECTED", "SKIPPED")...).
		AlignRight(2, 3, 4, 5, 6, 7, 8)
	for _, r := range all.Routes {
		table.Row(shown(r.Route, r.Table, ui.Count(r.Restored), ui.Count(r.Updated), ui.Count(r.Deleted), ui.Count(r.Stale),
			ui.Count(r.AlreadyThere), ui.Count(r.Rejected), ui.Count(r.Skipped))...)
	}
	return table.String()
}

func (all restoration) summary(took time.Duration) string {
	text := fmt.Sprintf("%s restored, %s%s already there, %s rejected, in %s.\n",
		ui.Count(all.Restored), all.changes(""), ui.Count(all.AlreadyThere), ui.Count(all.Rejected), ui.Duration(took))
	if all.Rejected > 0 {
		text += "`oncesink dead-letters list` says why records were rejected.\n"
	}
	return text
}
