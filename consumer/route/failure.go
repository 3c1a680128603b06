package route

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/consumer/fetch"
	"oncesink/internal/decode"
	"oncesink/internal/hold"
	"oncesink/internal/kafka"
	"oncesink/internal/retry"
	"oncesink/sink"
)

// NeedsPerson tells a refusal, which lasts until somebody changes a setting, a grant or a table, from an outage.
func NeedsPerson(err error) bool {
	held, blamed := errors.AsType[*hold.Error](err)
	switch {
	case !blamed || held.Dependency == hold.Postgres:
		return !sink.Transient(err)
	case held.Dependency == hold.Registry:
		return decode.RegistryRefused(err)
	}
	_, tooLarge := errors.AsType[*kgo.ErrDecompressTooLarge](err)
	return tooLarge || kafka.Refused(err)
}

// StartPatience is how long a start waits for a server that may be starting too.
const StartPatience = 30 * time.Second

// Starting returns the policy for the steps of a start, which tells failed of each wait.
func Starting(failed func(error)) retry.Policy {
	return retry.Policy{Passing: sink.Transient, Patience: StartPatience, Failed: failed}
}

// BlamePostgres attributes a batch's failure to Postgres, unless that has been done. Only its time limits call for smaller batches.
func BlamePostgres(err error) error {
	if _, blamed := errors.AsType[*hold.Error](err); !blamed && sink.TimedOut(err) {
		err = fetch.TimeLimitError{Err: err}
	}
	return hold.Blame(hold.Postgres, err)
}
