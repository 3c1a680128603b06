package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"oncesink/consumer"
	"oncesink/consumer/repair"
	"oncesink/internal/ui"
)

func init() { commands = append(commands, resetCommand) }

type resetFlags struct {
	routeFlags
	partitions          []int32
	yes, dryRun, asJSON bool
}

func resetCommand(s *settings) *cobra.Command {
	var f resetFlags
	cmd := &cobra.Command{
		Use:   "reset --to earliest|latest|TIME|OFFSET",
		Short: "Move the stopped group back, or forward past unread records",
		Long: `Move the group's position, for every table of the chosen topics. Going back
repeats no row. Going forward leaves the records in between unread, and no
other tool can do that: oncesink ignores a forward commit that it did not write.

It shows the moves and asks. Stop every member first. To restore missing rows
beside a running group, use replay instead.

--to takes earliest, latest, an offset (the same in every partition), a time
(2026-03-01, "2026-03-01 09:30+01:00"), or how long ago (90m, 2h, 7d).`,
		Example: `  oncesink reset -c oncesink.yaml --to 2h
  oncesink reset -c oncesink.yaml --topic orders --partition 3 --to 18251 --yes`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.register(cmd, s)
	flags := cmd.Flags()
	flags.String("to", "", "the new `position`: earliest, latest, a time or an offset")
	flags.Int32SliceVar(&f.partitions, "partition", nil, "only the partitions with these `numbers`")
	flags.Lookup("partition").DefValue = ""
	flags.BoolVarP(&f.yes, "yes", "y", false, "do not ask")
	flags.BoolVar(&f.dryRun, "dry-run", false, "show the moves, and make none")
	flags.BoolVar(&f.asJSON, "json", false, "print JSON")
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
	cobra.CheckErr(flags.MarkHidden("route"))
	suggest(cmd, "to", "earliest", "latest", "1h", "1d")
	suggest(cmd, "partition")
	return cmd
}

func (f *resetFlags) run(cmd *cobra.Command) error {
	if len(f.routes) > 0 {
		return usageError{errors.New("a reset moves all routes of a topic; choose with --topic, not --route")}
	}
	to, err := parseFlag(cmd, "to", repair.ParseBound)
	if err != nil {
		return err
	}
	cfg, err := f.load(cmd)
	if err != nil {
		return err
	}
	return f.withConsumer(cmd, cfg, func(c *repair.Repairer, _ *ui.Progress) error {
		reset, err := consumer.PlanReset(cmd.Context(), c, repair.Selection{To: to, Topics: f.topics, Partitions: f.partitions})
		if err != nil {
			return err
		}
		out := cmd.OutOrStdout()
		if f.asJSON {
			err = ui.JSON(out, reset.Moves)
		} else {
			_, err = io.WriteString(out, describeMoves(reset.Moves))
		}
		if err != nil || f.dryRun {
			return err
		}
		if err := confirm(cmd, f.yes, "Reset the group "+cfg.Kafka.Group+"?"); err != nil {
			return err
		}
		if err := reset.Apply(cmd.Context()); err != nil || f.asJSON {
			return err
		}
		_, err = fmt.Fprintln(out, "The group is reset.")
		return err
	})
}

func describeMoves(moves []consumer.Move) string {
	table := ui.NewTable("TOPIC", "PARTITION", "FROM", "TO", "EFFECT").AlignRight(1, 2, 3)
	var skipped int64
	for _, m := range moves {
		effect := "stays"
		switch {
		case m.To > m.From:
			effect, skipped = "skips "+ui.Plural(m.To-m.From, "offset"), skipped+m.To-m.From
		case m.To < m.From:
			effect = "reads " + ui.Plural(m.From-m.To, "offset") + " again"
		}
		table.Row(m.Topic, fmt.Sprint(m.Partition), fmt.Sprint(m.From), fmt.Sprint(m.To), effect)
	}
	if skipped == 0 {
		return table.String()
	}
	return fmt.Sprintf("%s\nThe records at %s will not be loaded.\n", table.String(), ui.Plural(skipped, "offset"))
}
