package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"oncesink/config"
	"oncesink/consumer/repair"
	"oncesink/consumer/route"
	"oncesink/internal/ui"
	"oncesink/sink"
	"oncesink/sink/admin"
)

func init() { commands = append(commands, deadLettersCommand) }

func deadLettersCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dead-letters",
		Short: "List, retry or purge the records that were rejected",
		Long: `A record that cannot become a row is kept whole in oncesink.dead_letters, with
the reason. Fix the table or the configuration, and retry it.`,
		Example: `  oncesink dead-letters list -c oncesink.yaml
  oncesink dead-letters retry -c oncesink.yaml --route orders
  oncesink dead-letters purge -c oncesink.yaml --until 30d`,
	}
	cmd.AddCommand(listLettersCommand(s), retryLettersCommand(s), purgeLettersCommand(s))
	return cmd
}

// letterFlags choose dead letters.
type letterFlags struct {
	routeFlags
	reason      string
	ids         []int64
	all, asJSON bool
}

const letterTimesHelp = `--since and --until go by when a record was first rejected. They take a time
(2026-03-01, "2026-03-01 09:30+01:00"; UTC unless it has an offset), or how
long ago (90m, 2h, 7d).`

func (f *letterFlags) register(cmd *cobra.Command, s *settings) {
	f.routeFlags.register(cmd, s)
	flags := cmd.Flags()
	flags.StringVar(&f.reason, "reason", "", "only letters with this code, or with this `text` in their reason")
	flags.String("since", "", "only letters from this `time` on")
	flags.String("until", "", "only letters from before this `time`")
	flags.Int64SliceVar(&f.ids, "id", nil, "only the letters with these `ids`")
	flags.Lookup("id").DefValue = ""
	flags.BoolVar(&f.asJSON, "json", false, "print JSON")
	suggest(cmd, "reason", sink.CodeDecode)
	suggest(cmd, "since", "1h", "1d", "7d")
	suggest(cmd, "until", "1h", "1d", "7d")
	suggest(cmd, "id")
}

func (f *letterFlags) registerAll(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.all, "all", false, "include the letters of routes that are not in this configuration")
}

// filter returns the configuration, with only the chosen routes, and the filter.
func (f *letterFlags) filter(cmd *cobra.Command) (cfg *config.Config, filter admin.LetterFilter, err error) {
	if err := refuseEmpty(cmd, "reason", "route", "topic"); err != nil {
		return nil, filter, err
	}
	filter = admin.LetterFilter{Topics: f.topics, Reason: f.reason, IDs: f.ids}
	if filter.Since, err = parseFlag(cmd, "since", repair.ParseTime); err != nil {
		return nil, filter, err
	}
	if filter.Until, err = parseFlag(cmd, "until", repair.ParseTime); err != nil {
		return nil, filter, err
	}
	if !filter.Until.IsZero() && !filter.Since.Before(filter.Until) {
		return nil, filter, usageError{errors.New("--since must come before --until")}
	}
	if f.all {
		filter.RouteNames = f.routes
		cfg, err = f.read(cmd, "kafka.brokers", "kafka.group")
	} else if cfg, err = f.load(cmd, "kafka.brokers", "kafka.group"); err == nil {
		filter.Routes = cfg.Routes
	}
	return cfg, filter, err
}

// withLetters gives work the database, the filter, and the chosen letters' counts by reason.
func (f *letterFlags) withLetters(cmd *cobra.Command, work func(*sink.DB, admin.LetterFilter, []admin.ReasonCount) error) error {
	cfg, filter, err := f.filter(cmd)
	if err != nil {
		return err
	}
	db, err := sink.Open(cmd.Context(), cfg.Postgres)
	if err != nil {
		return err
	}
	defer db.Close()
	if err := db.Ping(cmd.Context()); err != nil {
		return fmt.Errorf("postgres: %w", err)
	}
	reasons, err := admin.DeadLetterReasons(cmd.Context(), db, filter)
	if err != nil {
		return err
	}
	return work(db, filter, reasons)
}

func countLetters(reasons []admin.ReasonCount) (total int64) {
	for _, r := range reasons {
		total += r.Count
	}
	return total
}

func reasonsTable(reasons []admin.ReasonCount, width int) string {
	table := ui.NewTable("COUNT", "ROUTE", "CODE", "LAST", "REASON").AlignRight(0).Wrap(width)
	for _, r := range reasons {
		table.Row(ui.Count(r.Count), r.Route, r.Code, ui.Duration(time.Since(r.Last))+" ago", ui.Shorten(r.Reason, reasonWidth))
	}
	return table.String()
}

const noLetters = "No dead letters match.\n"

func retryLettersCommand(s *settings) *cobra.Command {
	var f letterFlags
	cmd := &cobra.Command{
		Use:   "retry",
		Short: "Write dead letters again, after the table or the configuration is fixed",
		Long: `Take dead letters through the normal write, in offset order. A letter is removed
in the transaction that stores its row, so a retry is safe to interrupt. One
whose key is already stored, or that the route now skips, is removed too. One
that is rejected again stays, with the new reason, and the exit status is 1.

` + letterTimesHelp,
		Example: `  oncesink dead-letters retry -c oncesink.yaml
  oncesink dead-letters retry -c oncesink.yaml --route orders --reason 23503
  oncesink dead-letters retry -c oncesink.yaml --id 41,42`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.retry(cmd) },
	}
	f.register(cmd, s)
	return cmd
}

func (f *letterFlags) retry(cmd *cobra.Command) error {
	cfg, filter, err := f.filter(cmd)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(cfg.Routes, config.Route.Publishes) {
		if _, err := f.read(cmd); err != nil { // Kafka's settings are required after all
			return err
		}
	}
	began := time.Now()
	var counts []route.Result
	failure := f.withConsumer(cmd, cfg, func(c *repair.Repairer, progress *ui.Progress) (err error) {
		counts, err = c.Retry(cmd.Context(), filter, progress)
		return err
	})
	if counts == nil {
		return failure
	}
	done := newRestoration(counts)
	switch {
	case f.asJSON:
		err = ui.JSON(cmd.OutOrStdout(), done)
	case done.outcomeCounts != outcomeCounts{}:
		_, err = io.WriteString(cmd.OutOrStdout(), done.table()+"\n"+done.summary(time.Since(began)))
	case failure == nil:
		_, err = io.WriteString(cmd.OutOrStdout(), noLetters)
	}
	if failure != nil {
		return fmt.Errorf("%w; the letters that were not retried are kept", failure)
	}
	if done.Rejected > 0 {
		return errors.Join(err, fmt.Errorf("%s rejected again, and kept", ui.Plural(done.Rejected, "dead letter")))
	}
	return err
}

func purgeLettersCommand(s *settings) *cobra.Command {
	var f letterFlags
	var yes bool
	cmd := &cobra.Command{
		Use:   "purge",
		Short: "Delete dead letters for good",
		Long: `Show the chosen dead letters by reason, ask, and delete them. Without a terminal
it needs --yes. While Kafka still has the records, verify then reports them as
missing, and a replay brings their letters back.

` + letterTimesHelp,
		Example: `  oncesink dead-letters purge -c oncesink.yaml --id 41
  oncesink dead-letters purge -c oncesink.yaml --until 30d --yes`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return f.withLetters(cmd, func(db *sink.DB, filter admin.LetterFilter, reasons []admin.ReasonCount) error {
				purged, err := purge(cmd, db, filter, reasons, yes)
				switch {
				case err != nil:
				case f.asJSON:
					err = ui.JSON(cmd.OutOrStdout(), map[string]int64{"purged": purged})
				case len(reasons) == 0:
					_, err = io.WriteString(cmd.OutOrStdout(), noLetters)
				default:
					_, err = fmt.Fprintf(cmd.OutOrStdout(), "Purged %s.\n", ui.Plural(purged, "dead letter"))
				}
				return err
			})
		},
	}
	f.register(cmd, s)
	f.registerAll(cmd)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

func purge(cmd *cobra.Command, db *sink.DB, filter admin.LetterFilter, reasons []admin.ReasonCount, yes bool) (int64, error) {
	if len(reasons) == 0 {
		return 0, nil
	}
	// Letters that arrive while the question stands are not those that were agreed to.
	for _, r := range reasons {
		filter.LastID = max(filter.LastID, r.LastID)
	}
	if !yes {
		letters := ui.Plural(countLetters(reasons), "dead letter")
		cmd.PrintErrln(reasonsTable(reasons, ui.Width(cmd.ErrOrStderr())))
		agreed, err := ui.Confirm(cmd.Context(), cmd.InOrStdin(), cmd.ErrOrStderr(), "Delete "+letters+" for good?")
		switch {
		case errors.Is(err, ui.ErrNoTerminal):
			return 0, usageError{fmt.Errorf("there is no terminal to ask on; give --yes to delete %s", letters)}
		case err != nil:
			return 0, err
		case !agreed:
			return 0, errors.New("nothing was deleted")
		}
	}
	return admin.PurgeDeadLetters(cmd.Context(), db, filter)
}
