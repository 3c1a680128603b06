package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"oncesink/config"
	"oncesink/consumer/repair"
	"oncesink/internal/ui"
	"oncesink/sink"
)

func init() { commands = append(commands, ledgerCommand) }

// ledgerFlags are those of both ledger commands.
type ledgerFlags struct {
	*settings
	routes []string
	asJSON bool
	// olderThan is prune's.
	olderThan string
}

func ledgerCommand(s *settings) *cobra.Command {
	f := &ledgerFlags{settings: s}
	cmd := &cobra.Command{
		Use:     "ledger",
		Short:   "Maintain ledgers, and the deleted keys of routes with keep: last",
		Example: "  oncesink ledger prune -c oncesink.yaml",
	}
	cmd.PersistentFlags().StringSliceVar(&f.routes, "route", nil, "only the ledgers of the routes with these `names`")
	cmd.PersistentFlags().BoolVar(&f.asJSON, "json", false, "print JSON")
	prune := &cobra.Command{
		Use:   "prune",
		Short: "Remove the entries whose rows are gone",
		Long: `Remove the ledger's entries whose rows have been deleted, truncated or dropped
with their partition. This frees space and changes no result.

Under keep: last, forget the deleted keys for which Kafka and the dead letters hold
nothing older than the delete. That reads the table's topics whole.

It works in short transactions, is safe while the sink runs, and may be interrupted.`,
		Example: `  oncesink ledger prune -c oncesink.yaml
  oncesink ledger prune -c oncesink.yaml --route events --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.prune(cmd) },
	}
	prune.Flags().StringVar(&f.olderThan, "older-than", "", "forget only keys that were deleted this `long` ago; a route with a version needs it")
	suggest(prune, "older-than", "7d", "30d")
	cmd.AddCommand(prune, &cobra.Command{
		Use:   "fill",
		Short: "Add the keys of rows that oncesink did not write",
		Long: `Read the tables again and add every key that the ledger lacks. oncesink does this
by itself on first use; run it after a bulk load or after attaching a partition.

It is one transaction, and writes to the key space wait until it ends.`,
		Example: "  oncesink ledger fill -c oncesink.yaml --route events",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.fill(cmd) },
	})
	return cmd
}

// ledgerReport is what was done to one key space.
type ledgerReport struct {
	KeySpace string `json:"key_space"`
	Removed  *int64 `json:"removed,omitempty"`
}

type ledgerJob func(context.Context, *sink.DB, config.Route, *ui.Progress) (ledgerReport, error)

func hasLedger(r config.Route) bool { return r.UniqueBy == config.UniqueByLedger }

func keepsLast(r config.Route) bool { return r.Keep == config.KeepLast }

func (f *ledgerFlags) fill(cmd *cobra.Command) error {
	cfg, routes, err := f.choose(cmd, "unique_by: ledger", hasLedger)
	if err != nil {
		return err
	}
	reports, err := eachKeySpace(cmd, cfg, routes, fillLedger)
	if err != nil {
		return err
	}
	return f.print(cmd, reports)
}

func (f *ledgerFlags) prune(cmd *cobra.Command) error {
	cfg, routes, err := f.choose(cmd, "unique_by: ledger or keep: last", func(r config.Route) bool { return hasLedger(r) || keepsLast(r) })
	if err != nil {
		return err
	}
	var reports []ledgerReport
	if last := slices.DeleteFunc(slices.Clone(routes), hasLedger); len(last) > 0 {
		if reports, err = f.pruneDeleted(cmd, cfg, last); err != nil {
			return err
		}
	}
	ledgers, err := eachKeySpace(cmd, cfg, slices.DeleteFunc(routes, keepsLast), pruneLedger)
	if err != nil {
		return err
	}
	return f.print(cmd, append(reports, ledgers...))
}

// pruneDeleted prunes each table of routes with keep: last once.
func (f *ledgerFlags) pruneDeleted(cmd *cobra.Command, cfg *config.Config, routes []config.Route) (reports []ledgerReport, _ error) {
	olderThan, err := config.ParseDuration(cmp.Or(f.olderThan, "0s"))
	versioned := slices.IndexFunc(routes, func(r config.Route) bool { return len(r.Version) > 0 })
	switch {
	case err != nil || olderThan < 0:
		return nil, usageError{fmt.Errorf("--older-than %q: write a duration, such as 12h or 30d", f.olderThan)}
	case versioned >= 0 && f.olderThan == "":
		return nil, usageError{fmt.Errorf("route %s has a version, so an old record can come at any time and bring a forgotten key back; "+
			"say with --older-than how late one can be", routes[versioned].Name)}
	case len(cfg.Kafka.Brokers) == 0:
		return nil, usageError{fmt.Errorf("route %s has keep: last, and pruning it reads Kafka; set kafka.brokers", routes[0].Name)}
	}
	narrowed := *cfg
	narrowed.Routes, narrowed.Redis = routes, config.Redis{}
	err = withRepairer(cmd, &narrowed, cfg.Routes, func(c *repair.Repairer, progress *ui.Progress) error {
		for _, table := range c.Tables() {
			name := table.Name + " (deleted keys)"
			if slices.ContainsFunc(reports, func(r ledgerReport) bool { return r.KeySpace == name }) {
				continue
			}
			removed, err := c.PruneDeleted(cmd.Context(), table, olderThan, progress)
			if err != nil {
				return err
			}
			reports = append(reports, ledgerReport{KeySpace: name, Removed: &removed})
		}
		return nil
	})
	return reports, err
}

// eachKeySpace runs the job once for each key space of the routes.
func eachKeySpace(cmd *cobra.Command, cfg *config.Config, routes []config.Route, job ledgerJob) ([]ledgerReport, error) {
	if len(routes) == 0 {
		return nil, nil
	}
	db, err := sink.Open(cmd.Context(), cfg.Postgres)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	if err := db.Ping(cmd.Context()); err != nil {
		return nil, fmt.Errorf("postgres: %w", err)
	}
	db.Expect(cfg.Routes)
	if err := db.Migrate(cmd.Context()); err != nil {
		return nil, err
	}
	var reports []ledgerReport
	var done []string
	for _, route := range routes {
		space, err := db.KeySpaceName(cmd.Context(), route)
		if err != nil {
			return nil, err
		}
		if slices.Contains(done, space) {
			continue
		}
		report, err := job(cmd.Context(), db, route, ui.NewProgress(cmd.ErrOrStderr()))
		if err != nil {
			return nil, err
		}
		report.KeySpace = space
		reports, done = append(reports, report), append(done, space)
	}
	return reports, nil
}

func (f *ledgerFlags) print(cmd *cobra.Command, reports []ledgerReport) error {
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

// choose loads the configuration, and returns those of the chosen routes that have the setting.
func (f *ledgerFlags) choose(cmd *cobra.Command, setting string, has func(config.Route) bool) (*config.Config, []config.Route, error) {
	cfg, _, err := f.load(cmd, "kafka.brokers", "kafka.group")
	if err != nil {
		return nil, nil, err
	}
	routes := slices.DeleteFunc(slices.Clone(cfg.Routes), func(r config.Route) bool {
		return !has(r) || len(f.routes) > 0 && !slices.Contains(f.routes, r.Name)
	})
	for _, name := range f.routes {
		if !slices.ContainsFunc(routes, func(r config.Route) bool { return r.Name == name }) {
			return nil, nil, usageError{fmt.Errorf("no route named %q has %s", name, setting)}
		}
	}
	if len(routes) == 0 {
		return nil, nil, usageError{errors.New("no route has " + setting)}
	}
	return cfg, routes, nil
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
