package status

import (
	"context"
	"errors"
	"slices"
	"time"

	"oncesink/config"
	"oncesink/internal/decode"
	"oncesink/internal/mapping"
)

const (
	// sampleSize is the number of a route's records that are held against its table.
	sampleSize = 200
	// sampleLife is how long one sample serves the readings of a watch.
	sampleLife = time.Minute
)

// Fields says where a sample of a route's records and its table do not meet.
type Fields struct {
	Route   string `json:"route"`
	Records int    `json:"sampled_records"`
	// Unmatched lists the configured sources that no sampled record has.
	Unmatched []mapping.Unmatched `json:"unmatched_sources"`
	// Unmapped names the fields that fill no column, in alphabetical order.
	Unmapped []string `json:"unmapped_fields"`
	// Problem says why there is no sample. It is no failure of a server: the rest of the status needs fewer grants.
	Problem string `json:"problem,omitempty"`

	taken time.Time
}

// readFields samples the routes whose last sample is too old, for as long as patience allows.
func (o *Observer) readFields(ctx context.Context, s *Status, view kafkaView) {
	s.Fields = []Fields{}
	if s.Errors.Kafka != "" || s.Errors.Postgres != "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, route := range o.cfg.Routes {
		f, known := o.fields[route.Name]
		if !known || time.Since(f.taken) >= sampleLife {
			f = Fields{Route: route.Name, Unmatched: []mapping.Unmatched{}, Unmapped: []string{}}
			if err := o.sample(ctx, route, view, &f); err != nil {
				f.Problem = err.Error()
			}
			if ctx.Err() == nil && f.Records+len(f.Problem) > 0 { // An empty topic may have records at the next reading.
				f.taken = time.Now()
			}
			o.fields[route.Name] = f
		}
		s.Fields = append(s.Fields, f)
	}
}

func (o *Observer) sample(ctx context.Context, route config.Route, view kafkaView, f *Fields) error {
	var topics []string
	for p, log := range view.logs {
		if log.Len() > 0 && route.Matches(p.topic) && !slices.Contains(topics, p.topic) {
			topics = append(topics, p.topic)
		}
	}
	if len(topics) == 0 {
		return nil
	}
	plan, err := o.plan(ctx, route, func(field string) {
		if at, known := slices.BinarySearch(f.Unmapped, field); !known {
			f.Unmapped = slices.Insert(f.Unmapped, at, field)
		}
	})
	if err != nil {
		return err
	}
	records, err := o.reader.Sample(ctx, topics, sampleSize)
	if err != nil {
		return err
	}
	encoder := plan.NewEncoder()
	for _, record := range records {
		_, err := encoder.Append(ctx, nil, record)
		if _, rejected := errors.AsType[*decode.RejectError](err); err != nil && !rejected && !errors.Is(err, decode.ErrSkip) {
			return err
		}
	}
	f.Records, f.Unmatched = len(records), append(f.Unmatched, plan.Unmatched()...)
	return nil
}

func (o *Observer) plan(ctx context.Context, route config.Route, unmapped func(field string)) (*mapping.Plan, error) {
	registry, err := o.registry()
	if err != nil {
		return nil, err
	}
	decoder, err := decode.NewDecoder(route, o.cfg.Limits, registry)
	if err != nil {
		return nil, err
	}
	table, err := o.db.Describe(ctx, route)
	if err != nil {
		return nil, err
	}
	plan, err := mapping.NewPlan(route, table.RowColumns(), decoder, unmapped)
	if err != nil {
		return nil, table.Unplannable(err)
	}
	return plan, nil
}
