// Command bench measures the real oncesink binary on throwaway servers, beside
// a bare COPY of the same rows or, as "bench peers", beside other sinks.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"
)

// options are the flags that both kinds of benchmark take.
type options struct {
	records, runs int
	binary        string
	overrides     []string
	json          bool

	apache bool
	// peers starts the servers in the way that timing another sink needs.
	peers bool
}

func (o *options) register(flags *flag.FlagSet) {
	flags.IntVar(&o.records, "records", 1_000_000, "records in the standard load; other loads scale with it")
	flags.IntVar(&o.runs, "runs", 3, "runs of each load, interleaved; the median is reported")
	flags.StringVar(&o.binary, "binary", "", "`path` of the oncesink to measure (default: build this checkout)")
	flags.BoolVar(&o.json, "json", false, "print JSON, with every run, in place of Markdown")
	flags.Func("set", "override a `setting=value` of oncesink; may be repeated", func(s string) error {
		o.overrides = append(o.overrides, s)
		return nil
	})
}

func (o *options) parse(flags *flag.FlagSet, args []string) error {
	_ = flags.Parse(args) // it exits on an error
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	if o.records < 1 || o.runs < 1 {
		return errors.New("-records and -runs must be at least 1")
	}
	return nil
}

func main() {
	log.SetFlags(log.Ltime)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) (err error) {
	if len(args) > 0 && args[0] == "peers" {
		return runPeers(ctx, args[1:], out)
	}
	var o options
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	o.register(flags)
	names := flags.String("loads", "standard", "`names` of loads or groups, with commas between them, or all")
	list := flags.Bool("list", false, "list the loads and their targets")
	kafka := flags.String("kafka", "kfake", "the `broker`: kfake or apache")
	keep := flags.Bool("keep", false, "measure nothing: set up the first load, print its command, and wait for an interrupt")
	if err := o.parse(flags, args); err != nil {
		return err
	}
	if *list {
		listLoads(out)
		return nil
	}
	if o.apache = *kafka == "apache"; !o.apache && *kafka != "kfake" {
		return fmt.Errorf("-kafka is kfake or apache, not %q", *kafka)
	}
	chosen, err := chooseLoads(*names)
	if err != nil {
		return err
	}
	b, err := startBench(ctx, o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.closers.Close()) }()
	if *keep {
		return b.keep(ctx, chosen[0], out)
	}
	results, failures := b.measureAll(ctx, chosen)
	return errors.Join(failures, b.report(out, results, printLoads))
}
