// Package config reads, defaults and validates oncesink's settings.
//
// [Load] reads a file, [Parse] reads YAML from memory, and [Read] adds flags
// and environment variables. A [Config] may also be built in code, with only
// the required fields: [Resolve] then gives it the same defaults and checks.
// All four report every problem at once, in an [*Error].
//
// The structs are the schema. Beside its name, a field's tag may give the
// words that it takes (oneof), its bounds (min, max), and say that it names a
// file (file), which is then found relative to the configuration file. A list
// tagged commas is split at commas inside its items too.
package config
