// Package decode turns a record's bytes into values that are the same whatever
// the format: JSON, Avro, Protobuf or text, bare or in an envelope.
package decode

import (
	"cmp"
	"fmt"

	lru "github.com/hashicorp/golang-lru/v2"

	"oncesink/config"
)

// The limits on one record, beside limits.record_bytes.
const (
	// MaxDepth bounds the nesting of objects and arrays.
	MaxDepth = 1000
	// MaxValues bounds the fields and items that are expanded. JSON that is passed on whole does not count.
	MaxValues = 1 << 20
)

// Decoder holds what a route needs to decode records. It is safe for concurrent use.
type Decoder struct {
	value, key, keyFields part

	envelope    config.Envelope
	skip        []config.Change
	recordBytes int
	registry    *Registry
	// debeziumDecimals is set where the route says how Debezium spells decimals, and so that its records are Debezium's.
	debeziumDecimals bool
	// connectSchemas is keyed by a schema's JSON text.
	connectSchemas *lru.Cache[string, *connectSchema]
}

// NewDecoder prepares a route's formats and reads its schema files. The registry may be nil.
func NewDecoder(route config.Route, limits config.Limits, registry *Registry) (*Decoder, error) {
	d := &Decoder{
		envelope:       cmp.Or(route.Envelope, config.EnvelopeNone),
		skip:           route.Skip,
		recordBytes:    int(limits.RecordBytes),
		registry:       registry,
		connectSchemas: newCache[string, *connectSchema](cachedConnectSchemas),
		value:          part{side: valueSide, format: cmp.Or(route.Format, config.FormatJSON)},
		key:            part{side: keySide, format: route.KeyFormat},
	}
	d.debeziumDecimals = route.Decimals != ""
	if err := d.value.prepare(route.Schema, registry); err != nil {
		return nil, err
	}
	if err := d.key.prepare(route.KeySchema, registry); err != nil {
		return nil, err
	}
	d.keyFields = d.key
	if route.KeyFormat == "" {
		d.key.format, d.keyFields.format = config.FormatText, config.FormatJSON
		d.key.anyRegistered = registry != nil && d.value.needsSchema()
		d.keyFields.anyRegistered = registry != nil
	}
	return d, nil
}

// Alike reports whether two routes read every record in the same way, so that a Reader of either serves both.
func Alike(a, b config.Route) bool {
	return a.Format == b.Format && a.Schema == b.Schema && a.KeyFormat == b.KeyFormat && a.KeySchema == b.KeySchema &&
		a.Envelope == b.Envelope && a.Decimals == b.Decimals
}

// prepare reads the part's local schema, or makes sure that it can do without.
func (p *part) prepare(local config.Schema, registry *Registry) error {
	var err error
	switch {
	case local.File == "" && p.needsSchema() && registry == nil:
		return fmt.Errorf("%s: %s needs schema_registry.url or %s.file", p.formatSetting, p.format, p.schemaSetting)
	case local.File == "":
		return nil
	case p.format == config.FormatAvro:
		p.local, err = loadAvro(local.File)
	case p.format == config.FormatProtobuf:
		p.local, err = loadProtobuf(local)
	default:
		return fmt.Errorf("%s.file needs %s: avro or protobuf", p.schemaSetting, p.formatSetting)
	}
	if err != nil {
		return fmt.Errorf("%s.file %s: %w", p.schemaSetting, local.File, err)
	}
	return nil
}

func newCache[K comparable, V any](size int) *lru.Cache[K, V] {
	cache, _ := lru.New[K, V](size) // fails only on a size below one
	return cache
}
