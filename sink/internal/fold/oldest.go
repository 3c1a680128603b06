package fold

import (
	"bytes"
	"maps"
	"slices"
)

// Oldest sums stamps up. Any stamp that is after one of those that were added is after one of its Bounds.
type Oldest map[[sequenceAt - sourceAt]byte]Stamp

// Add keeps the lowest place and the earliest time of each partition.
func (o Oldest) Add(s Stamp) {
	source := [sequenceAt - sourceAt]byte(s[sourceAt:sequenceAt])
	if known, ok := o[source]; ok {
		for _, part := range [][2]int{{timeAt, sourceAt}, {sequenceAt, len(s)}} {
			if from, to := part[0], part[1]; bytes.Compare(known[from:to], s[from:to]) < 0 {
				copy(s[from:to], known[from:to])
			}
		}
	}
	o[source] = s
}

// Bounds returns a stamp for each partition.
func (o Oldest) Bounds() []Stamp { return slices.Collect(maps.Values(o)) }
