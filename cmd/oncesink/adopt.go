package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"oncesink/config"
	"oncesink/internal/logging"
)

func init() { commands = append(commands, adoptCommand) }

func adoptCommand(s *settings) *cobra.Command {
	var f routeFlags
	var refill bool
	cmd := &cobra.Command{
		Use:   "adopt",
		Short: "Say that a table which was swapped in is the one that was being loaded",
		Long: `A table that takes another's name, and already has rows, holds its route: it may
be a copy, or it may lack rows. adopt gives it the checkpoints of the table that
it replaced, so the group reads on and erased rows stay erased. With --refill,
the topics are read again instead.

It works beside running members. Rows that reached the old table after it was
copied are not in the new one: verify finds them, and replay restores them.`,
		Example: `  oncesink adopt -c oncesink.yaml --route orders
  oncesink adopt -c oncesink.yaml --route orders --refill`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := f.load(cmd, "kafka.brokers")
			if err != nil {
				return err
			}
			route := cfg.Routes[0]
			if slices.ContainsFunc(cfg.Routes, func(r config.Route) bool { return r.Table != route.Table }) {
				return usageError{errors.New("the routes load several tables; choose one with --route")}
			}
			db, err := connect(cmd, cfg)
			if err != nil {
				return err
			}
			defer db.Close()
			if err := db.Migrate(cmd.Context()); err != nil {
				return err
			}
			if err := db.Adopt(cmd.Context(), cfg.Kafka.Group, route, refill); err != nil {
				return err
			}
			outcome := "is loaded on from where the old table stood"
			if refill {
				outcome = "is filled again from its topics"
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s %s.\n", logging.Escape(route.Table), outcome)
			return err
		},
	}
	f.register(cmd, s)
	cmd.Flags().BoolVar(&refill, "refill", false, "the table lacks rows: read its topics again")
	return cmd
}
