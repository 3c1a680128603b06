// Command demo loads a stream with duplicates through the real oncesink binary,
// on throwaway servers, with a crash and a replay on the way. It exits 1 unless
// the table ends with exactly the rows that were sent.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"oncesink/test/workload"
)

const (
	fewestRecords = 1000
	timeout       = 10 * time.Minute
)

func main() {
	records := flag.Int("records", 200_000, "how many records to send")
	flag.Parse()
	if *records < fewestRecords || flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "demo: the only flag is -records, at least %d\n", fewestRecords)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *records, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

// demo is the story, and the stage that it runs on.
type demo struct {
	stage
	stream workload.Stream
	out    io.Writer
}

func run(ctx context.Context, records int, out io.Writer) (err error) {
	d := &demo{out: out, stream: workload.Stream{Shape: workload.Orders, Records: records, Duplicates: 0.1, Partitions: 8}}
	defer func() { err = errors.Join(err, d.closers.Close()) }()
	for i, step := range []struct {
		title string
		run   func(context.Context) error
	}{
		{"Build oncesink, and start a throwaway Postgres, Redis and Kafka broker", d.setUp},
		{"Send orders, as a producer that retries", d.produce},
		{"Run oncesink, and kill -9 it halfway", d.crash},
		{"Start it again", d.restart},
		{"Delete some rows by mistake, then replay the whole topic", d.replay},
	} {
		d.printf("%d. %s\n", i+1, step.title)
		stepCtx, cancel := context.WithTimeout(ctx, timeout)
		err := step.run(stepCtx)
		cancel()
		if err != nil {
			return err
		}
		d.printf("\n")
	}
	return d.compare(ctx)
}

func (d *demo) printf(format string, args ...any) {
	_, _ = message.NewPrinter(language.English).Fprintf(d.out, format, args...)
}

func (d *demo) setUp(ctx context.Context) error {
	if err := d.open(ctx, d.stream); err != nil {
		return err
	}
	d.printf("   Topic %s has %d partitions. Table %s has the primary key (%s).\n", name, d.stream.Partitions, name, d.stream.Shape.Key())
	return nil
}

func (d *demo) produce(ctx context.Context) error {
	if err := d.stream.Produce(ctx, d.kafka.Brokers, name); err != nil {
		return err
	}
	d.printf("   %d records: %d orders, and %d of them again. The first:\n", d.stream.Records, d.stream.Distinct(), d.stream.Records-d.stream.Distinct())
	for record := range d.stream.All(name) {
		d.printf("   %s\n", record.Value)
		break
	}
	return nil
}

func (d *demo) crash(ctx context.Context) error {
	// Small batches put the middle of even a short stream between two transactions.
	rows, err := d.killAfter(ctx, d.stream.Distinct()/2, "--set", fmt.Sprint("batch.max_records=", min(d.stream.Records/100, 10_000)))
	if err == nil {
		d.printf("   Killed with %d rows stored, and no chance to commit or to clean up.\n", rows)
	}
	return err
}

func (d *demo) restart(ctx context.Context) error {
	before, err := d.count(ctx)
	if err != nil {
		return err
	}
	return d.fill(ctx, before, "It read on from its checkpoint and added %d rows in %.1f s.", "run", "--until-caught-up")
}

func (d *demo) replay(ctx context.Context) error {
	if err := d.mustMatch(ctx); err != nil { // the replay would hide what the crash lost
		return fmt.Errorf("after the restart: %w", err)
	}
	deleted, err := d.conn.Exec(ctx, "delete from "+name+" where customer_id % 100 = 0")
	if err != nil {
		return err
	}
	d.printf("   Deleted %d rows whose keys Redis still remembers.\n", deleted.RowsAffected())
	return d.fill(ctx, d.stream.Distinct()-int(deleted.RowsAffected()), "The replay restored %d rows in %.1f s.", "replay", "--from", "earliest")
}

// fill runs oncesink to its end, and tells how many rows it added and how long it took.
func (d *demo) fill(ctx context.Context, before int, story string, args ...string) error {
	start := time.Now()
	command, err := d.start(ctx, args...)
	if err != nil {
		return err
	}
	if err := command.Wait(); err != nil {
		return fmt.Errorf("%s: %w", args[0], err)
	}
	elapsed := time.Since(start)
	after, err := d.count(ctx)
	if err == nil {
		d.printf("   "+story+"\n", after-before, elapsed.Seconds())
	}
	return err
}

func (d *demo) compare(ctx context.Context) error {
	sent, stored, err := d.contents(ctx)
	if err != nil {
		return err
	}
	d.printf("%-12s %14s %14s\n", "", "sent", "in the table")
	d.printf("%-12s %14d\n", "records", d.stream.Records)
	d.printf("%-12s %14d %14d\n", "orders", sent.Rows, stored.Rows)
	d.printf("%-12s %14s %14s\n\n", "checksum", sent.Checksum, stored.Checksum)
	if err := mismatch(sent, stored); err != nil {
		return err
	}
	d.printf("Every order is in the table once, with the values that were sent.\n")
	return nil
}

func (d *demo) mustMatch(ctx context.Context) error {
	sent, stored, err := d.contents(ctx)
	if err != nil {
		return err
	}
	return mismatch(sent, stored)
}

func mismatch(sent, stored workload.Contents) error {
	if sent != stored {
		return fmt.Errorf("the table holds %+v, but %+v were sent", stored, sent)
	}
	return nil
}
