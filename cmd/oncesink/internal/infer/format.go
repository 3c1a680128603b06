package infer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/internal/decode"
	"oncesink/internal/mapping"
)

// observe settles the format and the envelope, and gathers the fields of the schema and the records.
func (s *study) observe(ctx context.Context) error {
	if err := s.decide(s.Route); err != nil {
		return err
	}
	reader := s.decoder.NewReader()
	example, format, err := reader.Example(ctx, s.Route.Topic)
	hasValues := slices.ContainsFunc(s.Records, func(r *kgo.Record) bool { return r.Value != nil })
	switch {
	case hasValues:
		if err != nil {
			s.note("The latest schema could not be read (%v), so only the sample gives the types.", err)
		}
		err = s.detectFormat(ctx)
	case example != nil:
		s.Route.Format = format
	case err == nil:
		err = fmt.Errorf("topic %s has no records to learn from, and no schema; produce some, or give --registry-url if it has the subject %[1]s-value", s.Route.Topic)
	}
	if err != nil {
		return err
	}
	if format != s.Route.Format {
		example = nil
	}
	if err := s.detectEnvelope(ctx, example != nil && isChange(reader, example)); err != nil {
		return err
	}

	s.root, s.kafkaKey = newRoot(mapping.RootValue, len(s.Records)), newRoot(mapping.RootKey, len(s.Records))
	s.keyFields, s.headers = newRoot(mapping.RootKey, len(s.Records)), newRoot(mapping.RootHeader, 0)
	if example != nil && s.Route.Envelope == config.EnvelopeDebezium {
		example, _ = reader.Field(example, "after")
	}
	if example != nil {
		s.root.declare(reader, example)
	}
	if err := s.observeRecords(ctx); err != nil {
		return err
	}
	if err := s.observeChanges(ctx); err != nil {
		return err
	}
	if len(s.usable) == 0 && example == nil {
		return fmt.Errorf("no record in the sample of %s holds a row; try a larger --sample", s.Route.Topic)
	}
	return nil
}

// decide makes route the one that is studied.
func (s *study) decide(route config.Route) (err error) {
	s.Route = route
	s.decoder, err = decode.NewDecoder(route, s.Limits, s.Registry)
	return err
}

// eachValue shows visit the records that decode, and returns the first rejection.
func (s *study) eachValue(ctx context.Context, visit func(at int, r *decode.Reader, v *decode.Value)) (first *decode.RejectError, err error) {
	reader := s.decoder.NewReader()
	for at, record := range s.Records {
		reader.Reset(record)
		v, err := rowOf(ctx, reader)
		if err == nil {
			err = v.Err()
		}
		switch rejection, rejected := errors.AsType[*decode.RejectError](err); {
		case err == nil:
			visit(at, reader, v)
		case rejected && first == nil:
			first = rejection
		case !rejected && !errors.Is(err, decode.ErrSkip):
			return nil, err
		}
	}
	return first, nil
}

// rowOf returns the row that a record inserts, or that an update leaves.
func rowOf(ctx context.Context, reader *decode.Reader) (*decode.Value, error) {
	if change, err := reader.Change(ctx); err == nil && change.Op == decode.OpUpdate && !change.Rowless {
		return change.Row, nil
	}
	return reader.Value(ctx)
}

// detectFormat takes the format that reads most records. Anything but the default was the user's choice.
func (s *study) detectFormat(ctx context.Context) error {
	given := s.Route
	formats := []config.Format{given.Format}
	if given.Format == config.FormatJSON && s.Registry != nil {
		formats = append(formats, config.FormatAvro, config.FormatProtobuf)
	}
	best, most := given.Format, 0
	var why *decode.RejectError
	for _, format := range formats {
		route, read := given, 0
		route.Format, route.Envelope = format, config.EnvelopeNone
		if err := s.decide(route); err != nil {
			return err
		}
		rejection, err := s.eachValue(ctx, func(int, *decode.Reader, *decode.Value) { read++ })
		if err != nil {
			return err
		}
		if why == nil {
			why = rejection
		}
		if read > most {
			best, most = format, read
		}
	}
	lines := 0
	for _, record := range s.Records {
		if v := record.Value; len(v) > 0 && v[0] != '{' && utf8.Valid(v) && !slices.Contains(v, 0) {
			lines++
		}
	}
	switch {
	case given.Format == config.FormatJSON && given.Envelope == config.EnvelopeNone && lines > 2*most:
		best = config.FormatText
	case most == 0:
		return fmt.Errorf("no record in the sample of %s can be read: %w", given.Topic, why)
	}
	given.Format = best
	return s.decide(given)
}

func has(r *decode.Reader, v *decode.Value, names ...string) bool {
	return !slices.ContainsFunc(names, func(name string) bool {
		field, _ := r.Field(v, name) // what cannot be read has no fields
		return field == nil
	})
}

func isChange(r *decode.Reader, v *decode.Value) bool {
	return has(r, v, "op", "before", "after") || has(r, v, "op", "source", "after") || has(r, v, "op", "source", "before")
}

func (s *study) detectEnvelope(ctx context.Context, declaresChanges bool) error {
	route := s.Route
	if route.Envelope != config.EnvelopeNone || route.Format == config.FormatText {
		return s.decide(route)
	}
	var read, wrapped, changes int
	_, err := s.eachValue(ctx, func(_ int, r *decode.Reader, v *decode.Value) {
		read++
		if members, _ := r.Members(v); len(members) == 2 && has(r, v, "schema", "payload") {
			if schema, _ := r.Field(v, "schema"); schema.Kind == decode.Null || has(r, schema, "type") {
				wrapped++
				v, _ = r.Field(v, "payload")
			}
		}
		if isChange(r, v) {
			changes++
		}
	})
	if err != nil {
		return err
	}
	switch {
	case declaresChanges || 2*changes > read:
		route.Envelope = config.EnvelopeDebezium
	case wrapped > 0:
		route.Envelope = config.EnvelopeConnect
	}
	return s.decide(route)
}

func (s *study) observeRecords(ctx context.Context) error {
	objects := 0
	if _, err := s.eachValue(ctx, func(_ int, _ *decode.Reader, v *decode.Value) {
		if v.Kind == decode.Object {
			objects++
		} else {
			objects--
		}
	}); err != nil {
		return err
	}
	_, err := s.eachValue(ctx, func(at int, r *decode.Reader, v *decode.Value) {
		// A stray number or string among objects is a bad record, not the topic's shape.
		if objects > 0 && v.Kind != decode.Object {
			return
		}
		s.usable = append(s.usable, at)
		s.root.observe(r, v, at)
		if key, err := r.Key(ctx); err == nil {
			s.kafkaKey.keep(r, key, at)
		}
		if key, err := r.KeyFields(ctx); err == nil && key.Kind == decode.Object {
			s.keyFields.observe(r, key, at)
		}
		for _, header := range s.Records[at].Headers {
			// Header names match exactly, so no two spellings are one field.
			if f := s.headers.child(header.Key, 0, nil); f != nil && header.Value != nil {
				text := decode.Text(header.Value)
				f.keep(r, &text, at)
			}
		}
	})
	return err
}
