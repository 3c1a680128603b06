package decode

import "slices"

// What a Reader keeps between records, so that one huge record does not pin its memory.
const (
	keptValues = 1 << 14
	keptBytes  = 1 << 20
)

// arena holds one record's values and the text made for them. Both only grow
// until reset, so a slice taken earlier stays good when they move.
type arena struct {
	values []Value
	text   []byte
}

func (a *arena) reset() {
	if cap(a.values) > keptValues {
		a.values = nil
	}
	if cap(a.text) > keptBytes {
		a.text = nil
	}
	a.values, a.text = a.values[:0], a.text[:0]
}

// reserve adds n slots, which the caller must fill, and returns the first's position.
func (a *arena) reserve(n int) (int, error) {
	first := len(a.values)
	if n > MaxValues-first {
		return 0, errTooMany()
	}
	a.values = slices.Grow(a.values, n)[:first+n]
	return first, nil
}

// keep takes a.text with something appended, and returns what was appended.
func (a *arena) keep(grown []byte) []byte {
	added := grown[len(a.text):len(grown):len(grown)]
	a.text = grown
	return added
}

// expanded returns the members of a container that is not lazy.
func (a *arena) expanded(v *Value) []Value {
	end := v.n + int64(v.m)
	return a.values[v.n:end:end]
}

// container is the object or array whose members are count slots from first.
func container(kind Kind, first, count int) Value {
	return Value{Kind: kind, n: int64(first), m: int32(count)}
}
