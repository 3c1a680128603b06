package decode

import "slices"

// A Reader keeps more than this only while records use it, so that one huge record does not pin its memory.
const (
	keptValues = 1 << 14
	keptBytes  = 1 << 20
)

// A few bytes of Avro or Protobuf can stand for any number of values, so a
// record may expand only in proportion to its size.
const (
	baseValues    = 1 << 14
	valuesPerByte = 64
	// valueBytes is the size of a Value: the rate at which other memory is charged to the budget.
	valueBytes = 64
)

// arena holds one record's values and the text made for them. Both only grow
// until reset, so a slice taken earlier stays readable when they move; writes go
// by position. Slots past the end of values are always blank.
type arena struct {
	values []Value
	text   []byte
	// budget is how many more slots may be reserved.
	budget int
}

func (a *arena) reset(recordBytes int) {
	if cap(a.values) > max(keptValues, 4*len(a.values)) {
		a.values = nil
	}
	if cap(a.text) > max(keptBytes, 4*len(a.text)) {
		a.text = nil
	}
	a.truncate(0)
	a.text = a.text[:0]
	a.budget = min(baseValues+valuesPerByte*recordBytes, MaxValues)
}

func (a *arena) truncate(n int) {
	clear(a.values[n:])
	a.values = a.values[:n]
}

func (a *arena) spend(n int) error {
	if n > a.budget {
		return errTooMany()
	}
	a.budget -= n
	return nil
}

// reserve adds n blank slots and returns the first's position.
func (a *arena) reserve(n int) (int, error) {
	if err := a.spend(n); err != nil {
		return 0, err
	}
	first := len(a.values)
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
