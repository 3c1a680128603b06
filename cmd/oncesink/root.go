package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"oncesink/config"
	"oncesink/internal/logging"
	"oncesink/sink/catalog"
)

// The exit statuses.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2 // bad usage or configuration: trying again cannot help
)

// commands makes the subcommands. A command's file adds its own from init, and
// needs no other wiring: RunE calls settings.load, writes results to
// cmd.OutOrStdout(), and returns an error, which execute prints once.
var commands []func(*settings) *cobra.Command

// usageError makes a command's error exit with status 2.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// execute runs one command line and returns its exit status.
func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRoot()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	started := false
	onStart(root, func() { started = true })

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitDone
	}
	message, status := err.Error(), exitFailed
	if !started {
		// Cobra quotes stray arguments, and a stray URL may hold a password.
		message = userinfo.ReplaceAllString(strings.TrimSpace(message), "://…@")
		message = passwordKeyword.ReplaceAllString(message, "${1}…")
		message += fmt.Sprintf("\nSee '%s --help'.", cmd.CommandPath())
	}
	if !started || needsFixing(err) {
		status = exitUsage
	}
	for line := range strings.SplitSeq("oncesink: "+message, "\n") {
		_, _ = fmt.Fprintln(stderr, logging.Escape(strings.ReplaceAll(line, "\t", "  ")))
	}
	return status
}

// needsFixing reports whether the flags, the configuration or a table must change.
func needsFixing(err error) bool {
	return errors.As(err, new(usageError)) || errors.As(err, new(*config.Error)) || errors.As(err, new(*catalog.UnsuitableError))
}

var (
	userinfo        = regexp.MustCompile(`://.*@`)
	passwordKeyword = regexp.MustCompile(`(?i)((?:password|secret|token)\w*\s*=).*`)
)

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "oncesink",
		Short: "Load Kafka topics into Postgres, one row per business key",
		Long: `oncesink loads Kafka topics into Postgres tables. It keeps one row per business
key, however often a record is retried, redelivered or replayed.

Settings come from flags, then ONCESINK_* environment variables, then the file.
Exit status: 0 done, 1 failed, 2 bad usage or configuration.`,
		Example: `  oncesink run -c oncesink.yaml
  oncesink run --brokers localhost:9092 --group orders-sink \
      --postgres-url postgres://localhost/shop --topic orders --table orders`,
		Version:       currentBuild().Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	s := newSettings(root)
	for _, newCommand := range commands {
		root.AddCommand(newCommand(s))
	}
	return root
}

// onStart has every command call started once cobra has accepted its
// arguments. An error before that is one of usage.
func onStart(cmd *cobra.Command, started func()) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			started()
			return run(cmd, args)
		}
	} else if cmd.HasParent() && !cmd.Runnable() {
		// Cobra would answer a mistyped subcommand with help and status 0.
		cmd.Args = cobra.NoArgs
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	for _, sub := range cmd.Commands() {
		onStart(sub, started)
	}
}
