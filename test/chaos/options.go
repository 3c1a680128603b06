package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
)

// options is the command line.
type options struct {
	seed                  uint64
	faults, records, rate int
	long, selfTest        bool
	fake, keepLogs        bool
	scenarios             []scenario
	kinds                 []fault
}

func parseOptions(args []string, stderr io.Writer) (o options, err error) {
	flags := flag.NewFlagSet("chaos", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Uint64Var(&o.seed, "seed", 1, "decides the records, and the faults' order and lengths")
	flags.BoolVar(&o.long, "long", false, "the long run: 1,000 faults, 10 million records, and every fault alone in every scenario")
	flags.BoolVar(&o.selfTest, "self-test", false, "run a build that drops Redis's hits unchecked, and succeed only if the checker finds rows lost")
	flags.IntVar(&o.faults, "faults", 0, "apply at least this many faults (default 60)")
	flags.IntVar(&o.records, "records", 0, "produce at least this many records")
	flags.IntVar(&o.rate, "rate", 0, "records a second (default 3000, and 14000 with -long)")
	flags.BoolVar(&o.fake, "fake-kafka", false, "use an in-process Kafka, which needs no Java; no broker is killed and no transaction aborted")
	flags.BoolVar(&o.keepLogs, "keep-logs", false, "keep the logs of a run that passes")
	scenarioNames := flags.String("scenario", "", "scenarios, by name or its start, with commas: "+names(scenarios))
	kindNames := flags.String("only", "", "faults, by name or its start, with commas: "+names(faults))
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case min(o.faults, o.records, o.rate) < 0:
		return o, errors.New("-faults, -records and -rate cannot be negative")
	case o.long:
		o.faults, o.records, o.rate = cmp.Or(o.faults, 1000), cmp.Or(o.records, 10_000_000), cmp.Or(o.rate, 14_000)
	case o.selfTest:
		o.fake, o.faults = true, cmp.Or(o.faults, 12)
		*scenarioNames = cmp.Or(*scenarioNames, scenarios[0].String())
		*kindNames = cmp.Or(*kindNames, "member-kill,postgres-crash,postgres-cut")
	}
	o.faults, o.rate = cmp.Or(o.faults, 60), cmp.Or(o.rate, 3000)
	if o.scenarios, err = choose(scenarios, *scenarioNames); err != nil {
		return o, fmt.Errorf("-scenario: %w", err)
	}
	if o.kinds, err = choose(faults, *kindNames); err != nil {
		return o, fmt.Errorf("-only: %w", err)
	}
	o.kinds = slices.DeleteFunc(o.kinds, func(f fault) bool {
		return !slices.ContainsFunc(o.scenarios, func(s scenario) bool { return o.allows(f, s) })
	})
	if len(o.kinds) == 0 {
		return o, errors.New("-only: none of these faults can happen with the other flags")
	}
	return o, nil
}

func names[T fmt.Stringer](items []T) string {
	all := make([]string, len(items))
	for i, item := range items {
		all[i] = item.String()
	}
	return strings.Join(all, ", ")
}

// choose returns the items whose names start with any of the list's words. An empty list chooses all.
func choose[T fmt.Stringer](items []T, list string) ([]T, error) {
	words := strings.Split(strings.ToLower(strings.ReplaceAll(list, " ", "")), ",")
	for _, word := range words {
		if !slices.ContainsFunc(items, func(item T) bool { return strings.HasPrefix(item.String(), word) }) {
			return nil, fmt.Errorf("%q is none of %s", word, names(items))
		}
	}
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool {
		return !slices.ContainsFunc(words, func(word string) bool { return strings.HasPrefix(item.String(), word) })
	}), nil
}

func (o options) allows(f fault, s scenario) bool {
	return f.needs == "" || f.needs == s.redis || f.needs == apacheKafka && !o.fake || f.needs == longRun && o.long
}

func (o options) faultsFor(s scenario) []fault {
	return slices.DeleteFunc(slices.Clone(o.kinds), func(f fault) bool { return !o.allows(f, s) })
}

// deal says which faults each scenario suffers alone. Each goes to one scenario
// or, in a long run, to all; the long outage always goes to one.
func (o options) deal() map[scenario][]fault {
	rng := rand.New(rand.NewPCG(o.seed, 0))
	dealt := map[scenario][]fault{}
	for _, i := range rng.Perm(len(o.kinds)) {
		f := o.kinds[i]
		takers := slices.DeleteFunc(slices.Clone(o.scenarios), func(s scenario) bool { return !o.allows(f, s) })
		if !o.long || f.needs == longRun {
			takers = []scenario{slices.MinFunc(takers, func(a, b scenario) int { return len(dealt[a]) - len(dealt[b]) })}
		}
		for _, s := range takers {
			dealt[s] = append(dealt[s], f)
		}
	}
	return dealt
}
