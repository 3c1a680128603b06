// Package decode turns a record's bytes into values that are the same whatever
// the format: JSON, Avro, Protobuf or text, bare or in an envelope.
package decode

import "oncesink/config"

// The limits on one record, beside limits.record_bytes.
const (
	// MaxDepth bounds the nesting of objects and arrays.
	MaxDepth = 1000
	// MaxValues bounds the fields and items that are expanded. JSON that is passed on whole does not count.
	MaxValues = 1 << 20
)

// Decoder holds what a route needs to decode records. It is safe for concurrent use.
type Decoder struct {
	route config.Route
}

// NewDecoder prepares a route's formats and reads its schema files. The registry may be nil.
func NewDecoder(route config.Route, limits config.Limits, registry *Registry) (*Decoder, error) {
	return &Decoder{route: route}, nil
}
