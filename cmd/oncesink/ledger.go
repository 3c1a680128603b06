package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"oncesink/config"
	"oncesink/internal/ui"
	"oncesink/sink"
)

func init() { commands = append(commands, ledgerCommand) }

// ledgerFlags are those of both ledger commands.
type ledgerFlags struct {
	*settings
	routes []string
	asJSON bool
}

func ledgerCommand(s *settings) *cobra.Command {
	f := &ledgerFlags{settings: s}
	cmd := &cobra.Command{
		Use:     "ledger",
		Short:   "Maintain the ledgers of routes with unique_by: ledger",
		Example: "  oncesink ledger prune -c oncesink.yaml",
	}
	cmd.PersistentFlags().StringSliceVar(&f.routes, "route", nil, "only the ledgers of the routes with these `names`")
	cmd.PersistentFlags().BoolVar(&f.asJSON, "json", false, "print JSON")
	cmd.AddCommand(&cobra.Command{
		Use:   "prune",
		Short: "Remove the entries whose rows are gone",
		Long: `Remove the ledger's entries whose rows have been deleted, truncated or dropped
with their partition. This frees space and changes no result.

It works in short transactions, is safe while the sink runs, and may be interrupted.`,
		Example: `  oncesink ledger prune -c oncesink.yaml
  oncesink ledger prune -c oncesink.yaml --route events --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.each(cmd, pruneLedger) },
	}, &cobra.Command{
		Use:   "fill",
		Short: "Add the keys of rows that oncesink did not write",
		Long: `Read the tables again and add every key that the ledger lacks. oncesink does this
by itself on first use; run it after a bulk load or after attaching a partition.

It is one transaction, and writes to the key space wait until it ends.`,
		Example: "  oncesink ledger fill -c oncesink.yaml --route events",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.each(cmd, fillLedger) },
	})
	return cmd
}

// ledgerReport is what was done to one key space.
type ledgerReport struct {
	KeySpace string `json:"key_space"`
	Removed  *int64 `json:"removed,omitempty"`
}

type ledgerJob func(context.Context, *sink.DB, config.Route, *ui.Progress) (ledgerReport, error)

// each runs the job once for each key space of the chosen routes.
func (f *ledgerFlags) each(cmd *cobra.Command, job ledgerJob) error {
	cfg, _, err := f.load(cmd, "kafka.brokers", "kafka.group")
	if err != nil {
		return err
	}
	routes, err := f.choose(cfg.Routes)
	if err != nil {
		return usageError{err}
	}
	db, err := sink.Open(cmd.Context(), cfg.Postgres)
	if err != nil {
		return err
	}
	defer db.Close()
	if err := db.Ping(cmd.Context()); err != nil {
		return fmt.Errorf("postgres: %w", err)
	}
	db.Expect(cfg.Routes)
	if err := db.Migrate(cmd.Context()); err != nil {
		return err
	}
	var reports []ledgerReport
	var done []string
	for _, route := range routes {
		space, err := db.KeySpaceName(cmd.Context(), route)
		if err != nil {
			return err
		}
		if slices.Contains(done, space) {
			continue
		}
		report, err := job(cmd.Context(), db, route, ui.NewProgress(cmd.ErrOrStderr()))
		if err != nil {
			return err
		}
		report.KeySpace = space
		reports, done = append(reports, report), append(done, space)
	}
	if f.asJSON {
		return ui.JSON(cmd.OutOrStdout(), reports)
	}
	table := ui.NewTable("KEY SPACE", "RESULT")
	for _, report := range reports {
		result := "filled"
		if report.Removed != nil {
			result = ui.Plural(*report.Removed, "key") + " removed"
		}
		table.Row(report.KeySpace, result)
	}
	return table.Print(cmd.OutOrStdout())
}

func (f *ledgerFlags) choose(all []config.Route) ([]config.Route, error) {
	routes := slices.DeleteFunc(slices.Clone(all), func(r config.Route) bool {
		return r.UniqueBy != config.UniqueByLedger || len(f.routes) > 0 && !slices.Contains(f.routes, r.Name)
	})
	for _, name := range f.routes {
		if !slices.ContainsFunc(routes, func(r config.Route) bool { return r.Name == name }) {
			return nil, fmt.Errorf("no route named %q has unique_by: ledger", name)
		}
	}
	if len(routes) == 0 {
		return nil, errors.New("no route has unique_by: ledger")
	}
	return routes, nil
}

func pruneLedger(ctx context.Context, db *sink.DB, route config.Route, progress *ui.Progress) (ledgerReport, error) {
	defer progress.Stop()
	var shown int64
	removed, err := db.PruneLedger(ctx, route, func(done, pages int64) {
		if shown == 0 {
			progress.Start("ledger pages of "+route.Name, pages)
		}
		progress.Add(done - shown)
		shown = done
	})
	return ledgerReport{Removed: &removed}, err
}

func fillLedger(ctx context.Context, db *sink.DB, route config.Route, _ *ui.Progress) (ledgerReport, error) {
	return ledgerReport{}, db.FillLedger(ctx, route)
}
