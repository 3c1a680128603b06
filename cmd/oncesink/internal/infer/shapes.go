package infer

import (
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"oncesink/internal/decode"
)

// shapedTypes are the types of the values that Debezium sends as objects, arrays or text of a known shape.
var shapedTypes = map[decode.Shape]sqlType{
	decode.Point:        baseType("point", "point", pgtype.PointOID),
	decode.Box:          baseType("box", "box", pgtype.BoxOID),
	decode.Segment:      baseType("lseg", "lseg", pgtype.LsegOID),
	decode.Path:         baseType("path", "path", pgtype.PathOID),
	decode.Polygon:      baseType("polygon", "polygon", pgtype.PolygonOID),
	decode.Circle:       baseType("circle", "circle", pgtype.CircleOID),
	decode.Line:         baseType("line", "line", pgtype.LineOID),
	decode.LocalTime:    baseType("time", "time", pgtype.TimeOID),
	decode.ZonedTime:    baseType("timetz", "timetz", pgtype.TimetzOID),
	decode.Geometry:     extensionType("postgis", "geometry"),
	decode.Geography:    extensionType("postgis", "geography"),
	decode.Vector:       extensionType("vector", "vector"),
	decode.HalfVector:   extensionType("vector", "halfvec"),
	decode.SparseVector: extensionType("vector", "sparsevec"),
}

func extensionType(extension, name string) sqlType {
	t := baseType(name, name, 0)
	t.extension = extension
	return t
}

// shapeOf takes a point with an SRID, as MySQL's may have, for geometry: Postgres's point would lose it.
func shapeOf(r *decode.Reader, v *decode.Value) decode.Shape {
	shape := r.ShapeOf(v)
	if shape == decode.Point {
		if srid, _ := r.Field(v, "srid"); srid != nil && srid.Kind != decode.Null {
			return decode.Geometry
		}
	}
	return shape
}

func (f *field) noteShape(shape decode.Shape) {
	if !slices.Contains(f.shapes, shape) {
		f.shapes = append(f.shapes, shape)
	}
}

// shapedType returns the type of the one shape that a field's values have or, if it has none, that its schema gives.
func (f *field) shapedType() (sqlType, bool) {
	shape := f.declaredShape
	switch {
	case len(f.shapes) == 1:
		shape = f.shapes[0]
	case len(f.shapes) == 2 && slices.Contains(f.shapes, decode.Point) && slices.Contains(f.shapes, decode.Geometry):
		shape = decode.Geometry
	case len(f.shapes) > 1:
		shape = decode.Plain
	}
	t, ok := shapedTypes[shape]
	return t, ok
}

// extensionsSQL creates the extensions that the proposal's types come from.
func (s *study) extensionsSQL() string {
	var sql string
	for _, extension := range s.extensions {
		sql += "CREATE EXTENSION IF NOT EXISTS " + extension + ";\n"
	}
	return sql
}

func (s *study) needExtension(column string, t sqlType) {
	if t.extension == "" || slices.Contains(s.extensions, t.extension) {
		return
	}
	s.extensions = append(s.extensions, t.extension)
	s.note("%s is %s, from the extension %s. On a server without it, make such columns jsonb.", column, t.sql, t.extension)
}
