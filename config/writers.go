package config

// extraWriters keep other topics moving while slow tables occupy postgres.writers.
const extraWriters = 6

// MostWriters returns the number of batches that may ever be written side by side.
func (p Postgres) MostWriters() int { return p.Writers + extraWriters }
