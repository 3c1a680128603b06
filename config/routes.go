package config

import (
	"regexp"
	"slices"
	"strings"
)

// maxRoutes bounds the checks that compare every route with every other.
const maxRoutes = 1000

var topicSyntax = regexp.MustCompile(`^[\w.-]{1,249}$`)

func (r *report) checkRoutes(c *Config) {
	switch {
	case len(c.Routes) > maxRoutes:
		r.add("routes", "has more than %d routes; topic_pattern reads many topics in one", maxRoutes)
		return
	case len(c.Routes) == 0 && !slices.Contains(r.optional, "routes"):
		r.add("routes", "needs a route with a topic and a table (or set %s and %s)", Variable("routes.topic"), Variable("routes.table"))
	}
	nameRoutes(c.Routes)
	for i, route := range c.Routes {
		path := item("routes", i)
		r.checkRoute(path, route)
		r.checkKeep(path, route)
		r.checkSameOrder(path, route, c.Routes[:i])
		r.checkFormat(path, "format", route.Format, "schema", route.Schema, c.Registry)
		r.checkFormat(path, "key_format", route.KeyFormat, "key_schema", route.KeySchema, c.Registry)
		r.checkOutput(path+".dead_letter_topic", route.DeadLetterTopic, c.Routes)
		if route.Outcomes != nil {
			r.require(path+".outcomes.topic", route.Outcomes.Topic != "")
			r.checkOutput(path+".outcomes.topic", route.Outcomes.Topic, c.Routes)
		}
		r.checkDistinct(path, route, c.Routes[:i])
	}
	r.leaveKeepOpen(c.Routes)
}

func (r *report) checkRoute(path string, route Route) {
	r.require(path+".topic", route.source() != "" || r.unread[path+".topic_pattern"])
	r.require(path+".table", route.Table != "")
	if route.Topic != "" && route.TopicPattern != nil {
		r.add(path+".topic_pattern", "cannot be used with topic; keep one")
	}
	if route.Topic != "" && !topicSyntax.MatchString(route.Topic) {
		r.add(path+".topic", "must be one topic's name (letters, digits, . _ -); topic_pattern reads several")
	}
	if hasRepeats(route.Key) {
		r.add(path+".key", "names a column twice")
	}
	if route.Decimals != "" && route.Format != FormatJSON {
		r.add(path+".decimals", "needs format: json")
	}
	if route.KeySpace != "" && route.UniqueBy != UniqueByLedger && !r.unread[path+".unique_by"] {
		r.add(path+".key_space", "needs unique_by: ledger")
	}
	if route.Format == FormatText && route.Envelope != EnvelopeNone {
		r.add(path+".envelope", "cannot be used with format: text")
	}
}

func hasRepeats(names []string) bool {
	return len(slices.Compact(slices.Sorted(slices.Values(names)))) < len(names)
}

// checkFormat checks a value's or a key's format against its schema.
func (r *report) checkFormat(path, formatName string, format Format, schemaName string, schema Schema, registry Registry) {
	if r.unread[child(path, formatName)] || r.unread[child(path, schemaName)] || r.unread[child(path, schemaName)+".file"] {
		return
	}
	needsSchema := format == FormatAvro || format == FormatProtobuf
	hasRegistry := registry.URL != "" || r.unread["schema_registry"] || r.unread["schema_registry.url"]
	switch {
	case needsSchema && schema.File == "" && !hasRegistry:
		r.add(child(path, formatName), "%s needs schema_registry.url or %s.file", format, schemaName)
	case !needsSchema && schema.File != "":
		r.add(child(path, schemaName)+".file", "needs %s: avro or protobuf", formatName)
	case schema.Message != "" && (format != FormatProtobuf || schema.File == ""):
		r.add(child(path, schemaName)+".message", "needs %s: protobuf and %s.file", formatName, schemaName)
	}
}

// checkOutput checks a topic that oncesink writes.
func (r *report) checkOutput(path, topic string, routes []Route) {
	if topic == "" {
		return
	}
	if !topicSyntax.MatchString(topic) {
		r.add(path, "must be a topic's name (letters, digits, . _ -)")
	} else if i := slices.IndexFunc(routes, func(route Route) bool { return route.Matches(topic) }); i >= 0 {
		r.add(path, "is read by routes[%d], so oncesink would load its own output", i)
	}
}

// checkDistinct refuses a route that would share a checkpoint or a name with an earlier one.
func (r *report) checkDistinct(path string, route Route, earlier []Route) {
	if route.Table == "" || route.source() == "" {
		return
	}
	for i, other := range earlier {
		sameTopic := route.source() == other.source() ||
			route.Topic != "" && other.Matches(route.Topic) || other.Topic != "" && route.Matches(other.Topic)
		if sameTopic && foldTable(route.Table) == foldTable(other.Table) {
			r.add(path, "loads the same topic into the same table as routes[%d]", i)
			return
		}
		if route.Name == other.Name {
			r.add(path+".name", "is also the name of routes[%d]", i)
			return
		}
	}
}

// MayShareTable reports whether two routes' tables can be one. Only Postgres knows the schema of a name that has none.
func (r Route) MayShareTable(other Route) bool {
	a, b := "."+foldTable(r.Table), "."+foldTable(other.Table)
	return strings.HasSuffix(a, b) || strings.HasSuffix(b, a)
}

// foldTable spells a table's name as Postgres reads it: in lower case outside quotes.
func foldTable(name string) string {
	parts := strings.Split(name, `"`)
	for i := 0; i < len(parts); i += 2 {
		parts[i] = strings.ToLower(parts[i])
	}
	return strings.Join(parts, "")
}
