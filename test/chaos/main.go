// Command chaos is the fault suite. It runs oncesink processes against real
// servers, breaks all of them while records flow, and then has an independent
// checker compare each topic with its table. See docs/fault-suite.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/test/chaos/checker"
	"oncesink/test/testservers"
)

func main() {
	o, err := parseOptions(os.Args[1:], os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	status := 2
	if err == nil {
		status, err = 1, run(o)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(status)
	}
}

// suite is what the scenarios share.
type suite struct {
	options options
	started time.Time
	// logs is a folder, and binary the oncesink under test.
	logs, binary string
	kafka        *testservers.Kafka
	admin        *kadm.Client
	tally        *tally
}

func run(o options) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	u := &suite{options: o, started: time.Now(), tally: newTally()}
	if u.logs, err = os.MkdirTemp("", "oncesink-chaos-"); err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "Seed %d. Logs are in %s. Building oncesink and starting Kafka.\n", o.seed, u.logs)
	err = u.playAll(ctx)
	u.tally.print(os.Stdout, o.kinds)
	fmt.Printf("Seed %d, %s\n", o.seed, time.Since(u.started).Round(time.Second))

	switch {
	case err != nil:
	case o.selfTest && u.tally.violations[checker.Lost] == 0:
		err = errors.New("the checker found no row lost by a build that loses rows")
	case o.selfTest:
		fmt.Println("The self-test passed: the checker caught the flawed build.")
	case len(u.tally.violations) > 0:
		err = errors.New("the guarantees were broken")
	default:
		err = u.tally.shortfall(o)
	}
	if err != nil {
		return fmt.Errorf("%w; the logs are in %s", err, u.logs)
	}
	if o.keepLogs {
		return nil
	}
	return os.RemoveAll(u.logs)
}

func (u *suite) playAll(ctx context.Context) error {
	var buildFlags []string
	if u.options.selfTest {
		overlay, err := flawedOverlay(u.logs)
		if err != nil {
			return err
		}
		buildFlags = append(buildFlags, overlay)
	}
	build, err := testservers.BuildBinary(ctx, buildFlags...)
	if err != nil {
		return err
	}
	defer build.Close()
	u.binary = build.Path

	if u.kafka, err = startKafka(ctx, u.options.fake); err != nil {
		return err
	}
	defer u.kafka.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(u.kafka.Brokers...), kgo.MetadataMinAge(50*time.Millisecond))
	if err != nil {
		return err
	}
	defer client.Close()
	u.admin = kadm.NewClient(client)

	alone := u.options.deal()
	for _, s := range u.options.scenarios {
		if err := u.play(ctx, s, alone[s]); err != nil {
			return fmt.Errorf("%s: %w", s, err)
		}
	}
	return nil
}
