package decode

import "bytes"

// Shape is what a value stands for, where its Kind does not say it all. Such a
// value keeps its own form, so a jsonb column or a path sees it as it was sent.
type Shape uint8

// The shapes, each with the Kind that has it.
const (
	Plain        Shape = iota
	Point              // Object: x, y, wkb and srid
	Geometry           // Object: wkb and srid
	Geography          // Object: wkb and srid
	Box                // a Geometry whose extensions name the type
	Segment            // the same
	Path               // the same
	Polygon            // the same
	Circle             // Object: center and radius
	Line               // Object: a, b and c
	Vector             // Array of numbers
	HalfVector         // Array of numbers
	SparseVector       // Object: dimensions and vector
	EnumSet            // String: labels with commas between them
	LocalTime          // String: a time of day
	ZonedTime          // String: a time of day with an offset

	// unset marks a Protobuf field with presence that its message has not yet given.
	unset
)

var nativeShapes = map[string]Shape{"box": Box, "lseg": Segment, "path": Path, "polygon": Polygon}

// shaped marks the values of one kind.
func shaped(kind Kind, shape Shape) conversion {
	return from(kind, func(_ *Reader, v Value) Value {
		v.shape = shape
		return v
	})
}

// ShapeOf returns the shape that a value's schema declares or, with none, that its fields leave beyond doubt.
func (r *Reader) ShapeOf(v *Value) Shape {
	if v.Kind != Object || v.shape != Plain && v.shape != Geometry {
		return v.shape
	}
	members, _ := r.Members(v) // a column that needs the members meets the error again
	switch {
	case hasExactly(members, "x", "y", "wkb", "srid"):
		return Point
	case hasExactly(members, "wkb", "srid", "extensions"):
		if name := r.Extension(v, "type"); nativeShapes[string(name)] != Plain {
			return nativeShapes[string(name)]
		}
		return Geometry
	case hasExactly(members, "wkb", "srid"):
		return Geometry
	case hasExactly(members, "center", "radius") && r.ShapeOf(lastNamed(members, "center")) == Point:
		return Circle
	}
	return v.shape
}

func hasExactly(members []Value, names ...string) bool {
	if len(members) != len(names) {
		return false
	}
	for _, name := range names {
		if lastNamed(members, name) == nil {
			return false
		}
	}
	return true
}

// Extension returns an entry of a Geometry's extensions, or nil.
func (r *Reader) Extension(geometry *Value, name string) []byte {
	if extensions, _ := r.Field(geometry, "extensions"); extensions != nil {
		if entry, _ := r.Field(extensions, name); entry != nil && entry.Kind == String {
			return entry.data
		}
	}
	return nil
}

// Labels returns an EnumSet as an array, and any other value as it is.
func (r *Reader) Labels(v *Value) Value {
	if v.shape != EnumSet {
		return *v
	}
	if len(v.data) == 0 {
		return container(Array, 0, 0)
	}
	labels := v.data
	count := bytes.Count(labels, []byte(",")) + 1
	first, err := r.reserve(count)
	if err != nil {
		return invalid(err.Error())
	}
	for i := range count {
		label := &r.values[first+i]
		label.Kind = String
		label.data, labels, _ = bytes.Cut(labels, []byte(","))
	}
	return container(Array, first, count)
}
