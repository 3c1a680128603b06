package infer

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"oncesink/internal/mapping"
)

// declaration is a producer's own statement of what identifies a record.
type declaration struct {
	fields []*field
	why    string
	// binding is set where records say that they change a row, so that repeats which differ do not refute it.
	binding bool
}

// deliveryHeaders end the folded names of headers that stay the same when a message is sent again, the most telling first.
var deliveryHeaders = []string{
	"idempotencykey", "idempotencytoken", "idempotencyid", "deduplicationid", "dedupid", "dedupekey",
	"eventid", "eventuuid", "githubdelivery", "giteadelivery", "shopifywebhookid", "svixid", "webhookidentifier",
	"deliveryid", "messageid", "msgid",
}

// declarations lists what the sample's records declare, the most telling first.
func (s *study) declarations() []declaration {
	var declared []declaration
	if s.wantsLast() && len(s.kafkaKey.values) > 0 {
		declared = append(declared, declaration{fields: s.kafkaKeyFields(), why: s.whyKafkaKey(), binding: true})
	}
	const cloudEvents = "The records are CloudEvents, which source and id identify."
	if source, id := s.headers.alike("ce_source"), s.headers.alike("ce_id"); source != nil && id != nil {
		declared = append(declared, declaration{fields: []*field{source, id}, why: cloudEvents})
	}
	if source, id := s.root.alike("source"), s.root.alike("id"); source != nil && id != nil && s.root.alike("specversion") != nil {
		declared = append(declared, declaration{fields: []*field{source, id}, why: cloudEvents})
	}
	if s.changes.captured && !s.wantsLast() && len(s.kafkaKey.values) > 0 {
		declared = append(declared, declaration{
			fields: s.kafkaKeyFields(), why: s.whyKafkaKey(), binding: s.changes.hasOperations,
		})
	}
	header := func(f *field) {
		declared = append(declared, declaration{fields: []*field{f}, why: "The header " + f.name + " identifies each message."})
	}
	if f := s.headers.alike("ce_id"); f != nil && s.headers.alike("ce_source") == nil {
		header(f)
	}
	// Only this exact name is Standard Webhooks's. With a prefix, it is often the subscription's id.
	if f := s.headers.alike("webhook-id"); f != nil {
		header(f)
	}
	for _, ending := range deliveryHeaders {
		for _, f := range s.headers.fields {
			if strings.HasSuffix(mapping.FoldName(f.name), ending) && !hasWord(f.name, relativeWords...) {
				header(f)
			}
		}
	}
	return declared
}

// kafkaKeyFields returns the Kafka key's fields, or the key itself where it has none.
// A field of the value stands for each that it repeats.
func (s *study) kafkaKeyFields() []*field {
	fields := slices.Clone(s.keyFields.fields)
	if len(fields) == 0 {
		fields = []*field{s.kafkaKey}
	}
	for i, f := range fields {
		twins := slices.DeleteFunc(slices.Clone(s.root.fields), func(twin *field) bool {
			return f != s.kafkaKey && mapping.FoldName(twin.name) != mapping.FoldName(f.name) || !sameValues(f, twin)
		})
		if len(twins) == 1 {
			fields[i] = twins[0]
		}
	}
	return fields
}

// sameValues takes a string to equal the number that it spells.
func sameValues(a, b *field) bool {
	return len(a.values) > 0 && maps.EqualFunc(a.values, b.values, func(a, b []byte) bool {
		return bytes.Equal(bytes.Trim(a, `"`), bytes.Trim(b, `"`))
	})
}

// cloudEventAttributes returns the headers that a binary CloudEvent has in place of fields.
func (s *study) cloudEventAttributes() []*field {
	var attributes []*field
	for _, name := range []string{"ce_source", "ce_id", "ce_type", "ce_subject", "ce_time"} {
		if f := s.headers.alike(name); f != nil {
			attributes = append(attributes, f)
		}
	}
	return attributes
}
