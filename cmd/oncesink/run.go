package main

import (
	"github.com/spf13/cobra"

	"oncesink/consumer"
	"oncesink/internal/metrics"
)

func init() { commands = append(commands, runCommand) }

func runCommand(s *settings) *cobra.Command {
	var untilCaughtUp bool
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Load the routes' topics into their tables",
		Long: `Join the consumer group and load each route's topic into its table. Start more
processes with the same settings to share the partitions.

SIGINT or SIGTERM finishes the batches in hand, commits, leaves the group and
exits 0. A second signal exits at once, and loses nothing either.

--until-caught-up has no time limit: it waits out an outage or a refusal, as the
service does, and the log says why.

With --listen, it serves /metrics, /healthz and /readyz.`,
		Example: `  oncesink run -c oncesink.yaml
  oncesink run --brokers localhost:9092 --group orders-sink --until-caught-up \
      --postgres-url postgres://localhost/shop --topic orders --table orders`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, log, err := s.load(cmd)
			if err != nil {
				return err
			}
			ctx := cmd.Context()
			m := metrics.New()
			c, err := consumer.Open(ctx, cfg, log, m)
			if err != nil {
				return err
			}
			defer c.Close()
			b := currentBuild()
			m.Watch(metrics.Build{Version: b.Version, Commit: b.Commit, Go: b.Go}, c.State)
			stopServing, err := m.Serve(ctx, cfg.HTTP, metrics.Probes{Healthy: c.Healthy, Ready: c.Ready}, log)
			if err != nil {
				return err
			}
			defer stopServing()
			return c.Run(ctx, untilCaughtUp)
		},
	}
	cmd.Flags().BoolVar(&untilCaughtUp, "until-caught-up", false, "exit 0 once the group has committed the end offsets seen at the start")
	return cmd
}
