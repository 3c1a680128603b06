package config

import "time"

// defaulter is a section with defaults. They are set before the user's values
// are read, so an explicit zero stays zero.
type defaulter interface{ setDefaults() }

// Default returns the default settings, with no routes. Those of a route come from Resolve.
func Default() *Config {
	c := new(Config)
	c.setDefaults()
	return c
}

func (c *Config) setDefaults() {
	*c = Config{
		Kafka: Kafka{
			SessionTimeout: 45 * time.Second,
			Protocol:       ProtocolClassic,
			ClientID:       "oncesink",
			DialTimeout:    10 * time.Second,
		},
		Redis:    Redis{Mode: RedisStandalone, Prefix: "oncesink", TTL: time.Hour, MaxMemory: 256 << 20, Timeout: 500 * time.Millisecond},
		Postgres: Postgres{Write: WriteAuto, Writers: 2, Timeout: time.Minute},
		Batch:    Batch{MaxRecords: 30_000, MaxBytes: 8 << 20, Linger: 10 * time.Millisecond},
		Limits:   Limits{RecordBytes: 16 << 20, DecompressedBytes: 64 << 20},
		Log:      Log{Level: "info", Format: "auto", Interval: 10 * time.Second},
	}
}

func (r *Route) setDefaults() {
	*r = Route{UniqueBy: UniqueByIndex, Format: FormatJSON, Envelope: EnvelopeNone, Keep: KeepFirst, Absent: AbsentKeep, TimeZone: time.UTC}
}

func (o *Outcomes) setDefaults() { *o = Outcomes{Publish: PublishAll} }

// nameRoutes names each unnamed route after its table, or topic->table where
// another route would have the same name.
func nameRoutes(routes []Route) {
	uses := map[string]int{}
	for _, r := range routes {
		if r.Name == "" {
			uses[r.Table]++
		} else {
			uses[r.Name]++
		}
	}
	for i, r := range routes {
		switch {
		case r.Name != "":
		case uses[r.Table] == 1:
			routes[i].Name = r.Table
		default:
			routes[i].Name = r.source() + "->" + r.Table
		}
	}
}
