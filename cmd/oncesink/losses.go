package main

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"oncesink/config"
	"oncesink/internal/ui"
	"oncesink/sink"
)

func init() { commands = append(commands, lossesCommand) }

type lossFlags struct {
	routeFlags
	all, yes, asJSON bool
}

func lossesCommand(s *settings) *cobra.Command {
	var listing, accepting lossFlags
	list := &cobra.Command{
		Use:     "list",
		Short:   "Show the offsets that were lost",
		Example: "  oncesink losses list -c oncesink.yaml --all",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return listing.run(cmd, nil) },
	}
	listing.register(list, s)
	list.Flags().BoolVar(&listing.all, "all", false, "also show those that were acknowledged")
	list.Flags().BoolVar(&listing.asJSON, "json", false, "print JSON")

	ack := &cobra.Command{
		Use:   "ack",
		Short: "Acknowledge losses, so that they fail no command any more",
		Long: `Acknowledge the open losses, once their records have been sent again or given up.
They stay on record: losses list --all shows them.`,
		Example: "  oncesink losses ack -c oncesink.yaml --topic orders --yes",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return accepting.run(cmd, accepting.acknowledge) },
	}
	accepting.register(ack, s)
	ack.Flags().BoolVarP(&accepting.yes, "yes", "y", false, "do not ask")
	ack.Flags().BoolVar(&accepting.asJSON, "json", false, "print JSON")

	cmd := &cobra.Command{
		Use:   "losses",
		Short: "List or acknowledge records that left Kafka before they were loaded",
		Long: `Records that retention removes before they are loaded cannot be read again.
Each such range is stored, and fails verify and run --until-caught-up until it
is acknowledged.`,
		Example: "  oncesink losses list -c oncesink.yaml",
	}
	cmd.AddCommand(list, ack)
	return cmd
}

// run prints the chosen losses, and hands them to then if there are any.
func (f *lossFlags) run(cmd *cobra.Command, then func(*cobra.Command, *sink.DB, string, []sink.Loss) error) error {
	cfg, err := f.load(cmd, "kafka.brokers")
	if err != nil {
		return err
	}
	f.narrowPatterns(cfg)
	db, err := connect(cmd, cfg)
	if err != nil {
		return err
	}
	defer db.Close()
	losses, err := db.Losses(cmd.Context(), cfg.Kafka.Group, cfg.Routes)
	if err != nil {
		return err
	}
	if !f.all {
		losses = slices.DeleteFunc(losses, sink.Loss.Acknowledged)
	}
	switch out := cmd.OutOrStdout(); {
	case f.asJSON:
		err = ui.JSON(out, losses)
	case len(losses) == 0:
		_, err = fmt.Fprintln(out, "No open losses.")
	default:
		_, err = io.WriteString(out, describeLosses(losses))
	}
	if err != nil || then == nil || len(losses) == 0 {
		return err
	}
	return then(cmd, db, cfg.Kafka.Group, losses)
}

func (f *lossFlags) acknowledge(cmd *cobra.Command, db *sink.DB, group string, losses []sink.Loss) error {
	ranges := ui.Plural(len(losses), "lost range")
	if err := confirm(cmd, f.yes, "Acknowledge "+ranges+"?"); err != nil {
		return err
	}
	if err := db.AcknowledgeLosses(cmd.Context(), group, losses); err != nil || f.asJSON {
		return err
	}
	_, err := fmt.Fprintf(cmd.OutOrStdout(), "Acknowledged %s.\n", ranges)
	return err
}

func describeLosses(losses []sink.Loss) string {
	table := ui.NewTable("TABLE", "TOPIC", "PARTITION", "LOST OFFSETS", "CAUSE", "FOUND", "STATE").AlignRight(2, 3)
	for _, l := range losses {
		state := "open"
		if l.Acknowledged() {
			state = "acknowledged"
		}
		table.Row(l.Table, l.Topic, fmt.Sprint(l.Partition), fmt.Sprintf("%d to %d", l.From, l.To-1), string(l.Cause), ui.Time(l.FoundAt), state)
	}
	return table.String()
}

// connect opens the database for a command that needs no other server.
func connect(cmd *cobra.Command, cfg *config.Config) (*sink.DB, error) {
	db, err := sink.Open(cmd.Context(), cfg.Postgres)
	if err != nil {
		return nil, err
	}
	if err := db.Ping(cmd.Context()); err != nil {
		db.Close()
		return nil, fmt.Errorf("postgres: %w", err)
	}
	return db, nil
}

// confirm fails unless --yes was given or a person agrees.
func confirm(cmd *cobra.Command, yes bool, question string) error {
	if yes {
		return nil
	}
	agreed, err := ui.Confirm(cmd.Context(), cmd.InOrStdin(), cmd.ErrOrStderr(), question)
	switch {
	case errors.Is(err, ui.ErrNoTerminal):
		return usageError{fmt.Errorf("nothing was changed: %w, so add --yes to go ahead", err)}
	case err == nil && !agreed:
		return errors.New("nothing was changed")
	}
	return err
}
