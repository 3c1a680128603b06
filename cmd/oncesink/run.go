package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"oncesink/consumer"
	"oncesink/consumer/route"
	"oncesink/internal/metrics"
	"oncesink/internal/ui"
	"oncesink/sink"
)

func init() { commands = append(commands, runCommand) }

type runFlags struct {
	*settings
	untilCaughtUp, strict, asJSON bool
	timeout                       time.Duration
}

func runCommand(s *settings) *cobra.Command {
	f := runFlags{settings: s}
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Load the routes' topics into their tables",
		Long: `Join the consumer group and load each route's topic into its table. Start more
processes with the same settings to share the partitions.

SIGINT or SIGTERM finishes the batches in hand, commits and leaves the group.
A second signal exits at once, and loses nothing either.

With --until-caught-up, status 0 means that everything up to the end offsets
seen at the start is loaded. It waits out an outage, and fails on a refusal, a
signal, a pattern that matches no topic, and records that retention removed.

With --listen, it serves /metrics, /healthz and /readyz.`,
		Example: `  oncesink run -c oncesink.yaml
  oncesink run -c oncesink.yaml --until-caught-up --timeout 30m --strict --json
  oncesink run --brokers localhost:9092 --group orders-sink --until-caught-up \
      --postgres-url postgres://localhost/shop --topic orders --table orders`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.untilCaughtUp, "until-caught-up", false, "exit once the group has committed the end offsets seen at the start")
	flags.DurationVar(&f.timeout, "timeout", 0, "with --until-caught-up, fail after this `time`")
	flags.BoolVar(&f.strict, "strict", false, "with --until-caught-up, also fail if the routes have dead letters")
	flags.BoolVar(&f.asJSON, "json", false, "with --until-caught-up, print a summary as JSON")
	suggest(cmd, "timeout", "1m", "10m", "1h")
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command) error {
	for _, name := range []string{"timeout", "strict", "json"} {
		if cmd.Flags().Changed(name) && !f.untilCaughtUp {
			return usageError{fmt.Errorf("--%s needs --until-caught-up", name)}
		}
	}
	if f.timeout < 0 {
		return usageError{errors.New("--timeout must not be negative")}
	}
	cfg, log, err := f.load(cmd)
	if err != nil {
		return err
	}
	ctx := cmd.Context()
	b := currentBuild()
	registry := metrics.NewRegistry(metrics.Build{Version: b.Version, Commit: b.Commit, Go: b.Go})
	c, err := consumer.New(cfg, consumer.Options{Logger: log, Registerer: registry})
	if err != nil {
		return err
	}
	defer c.Close()
	stopServing, err := metrics.Serve(ctx, cfg.HTTP, registry, metrics.Probes{Healthy: c.Healthy, Ready: c.Ready}, log)
	if err != nil {
		return err
	}
	defer stopServing()
	if f.untilCaughtUp {
		return f.catchUp(cmd, c)
	}
	return c.Run(ctx)
}

// runReport is what --json prints.
type runReport struct {
	// OK is true where the exit status is 0, and Error otherwise says why it is not.
	OK          bool             `json:"ok"`
	Error       string           `json:"error,omitempty"`
	Seconds     float64          `json:"seconds"`
	Routes      []runRouteReport `json:"routes"`
	DeadLetters int64            `json:"dead_letters"`
	Losses      []sink.Loss      `json:"losses"`
}

type runRouteReport struct {
	Route string `json:"route"`
	Table string `json:"table"`
	route.Counts
}

func (f *runFlags) catchUp(cmd *cobra.Command, c *consumer.Consumer) error {
	began := time.Now()
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(cmd.Context()))
	defer cancel(nil)
	defer context.AfterFunc(cmd.Context(), func() { cancel(errors.New("interrupted before the group had caught up")) })()
	if f.timeout > 0 {
		defer time.AfterFunc(f.timeout, func() { cancel(fmt.Errorf("the group has not caught up after %s (--timeout)", f.timeout)) }).Stop()
	}
	summary, err := c.CatchUp(ctx)
	if f.strict && summary.DeadLetters > 0 {
		letters := ui.Plural(summary.DeadLetters, "dead letter")
		err = errors.Join(err, fmt.Errorf("the routes have %s (--strict); `oncesink dead-letters list` gives the reasons", letters))
	}
	if !f.asJSON {
		return err
	}
	report := runReport{
		OK: err == nil, Seconds: time.Since(began).Round(time.Millisecond).Seconds(),
		DeadLetters: summary.DeadLetters, Losses: summary.Losses,
	}
	if err != nil {
		report.Error = err.Error()
	}
	for _, r := range summary.Routes {
		report.Routes = append(report.Routes, runRouteReport{r.Route, r.Table, r.Counts})
	}
	return errors.Join(err, ui.JSON(cmd.OutOrStdout(), report))
}
