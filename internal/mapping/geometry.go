package mapping

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"math"
	"strconv"

	"oncesink/internal/decode"
)

// Debezium sends geometry as an object that holds WKB, whether its source is
// PostGIS, MySQL, or one of Postgres's own geometric types.

// WKB starts with a byte order and a type. In PostGIS's extended form, a flag in the type says that an SRID follows.
const (
	wkbHeader     = 5
	wkbHasSRID    = 0x20000000
	wkbPoint      = 1
	wkbLineString = 2
	wkbPolygon    = 3
	wkbPointBytes = 16
)

var (
	errNotWKB   = errors.New("the object's wkb is not well-known binary, or its srid is not an integer")
	errNotShape = errors.New("the object does not have the fields or the points of the column's type: " +
		"for other geometry, make the column geometry, bytea or jsonb")
)

type byteOrder interface {
	binary.ByteOrder
	binary.AppendByteOrder
}

// wkb is one geometry in well-known binary.
type wkb struct {
	order byteOrder
	bytes []byte
}

func (w wkb) kind() uint32 { return w.order.Uint32(w.bytes[1:]) }

// wkbOf reads the field wkb, which is base64 where there is no schema.
func (e *Encoder) wkbOf(geometry *decode.Value) (wkb, error) {
	field, err := e.reader.Field(geometry, "wkb")
	if field == nil || err != nil {
		return wkb{}, errNotShape
	}
	data, _ := e.reader.Base64(field)
	switch b := data.Data(); {
	case data.Kind != decode.Bytes || len(b) < wkbHeader || b[0] > 1:
		return wkb{}, errNotWKB
	case b[0] == 0:
		return wkb{binary.BigEndian, b}, nil
	default:
		return wkb{binary.LittleEndian, b}, nil
	}
}

func (e *Encoder) holdsWKB(v *decode.Value) bool {
	field, _ := e.reader.Field(v, "wkb")
	return field != nil
}

// appendEWKB writes an object's WKB with its SRID inside, which MySQL's lacks.
func (e *Encoder) appendEWKB(dst []byte, geometry *decode.Value) ([]byte, error) {
	w, err := e.wkbOf(geometry)
	if err != nil {
		return dst, err
	}
	field, _ := e.reader.Field(geometry, "srid")
	if field == nil || field.Kind == decode.Null || w.kind()&wkbHasSRID != 0 {
		return append(dst, w.bytes...), nil
	}
	srid, err := new(rules).integerOf(e, field)
	if err != nil || srid != int64(int32(srid)) {
		return dst, errNotWKB
	}
	dst = w.order.AppendUint32(append(dst, w.bytes[0]), w.kind()|wkbHasSRID)
	return append(w.order.AppendUint32(dst, uint32(srid)), w.bytes[wkbHeader:]...), nil
}

// encodeGeometry sends WKB in hexadecimal; PostGIS reads WKT and GeoJSON as they are.
func encodeGeometry(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	switch {
	case v.Kind == decode.Bytes:
		return hex.AppendEncode(dst, v.Data()), nil
	case !e.holdsWKB(v):
		return encodeText(e, dst, v)
	}
	out, err := e.appendEWKB(dst, v)
	return dropBetween(hex.AppendEncode(out, out[len(dst):]), len(dst), len(out)), err
}

// pointsOf returns a geometry of the kind with only its points left. They must be in a plane, and in one ring.
func (e *Encoder) pointsOf(geometry *decode.Value, kind uint32) (wkb, error) {
	w, err := e.wkbOf(geometry)
	if err != nil {
		return w, err
	}
	rest, matches := w.bytes[wkbHeader:], w.kind()&^wkbHasSRID == kind
	word := func() (n uint32) {
		if len(rest) >= 4 {
			n, rest = w.order.Uint32(rest), rest[4:]
		}
		return n
	}
	if w.kind()&wkbHasSRID != 0 {
		word()
	}
	rings, count := uint32(1), uint32(1)
	if kind == wkbPolygon {
		rings = word()
	}
	if kind != wkbPoint {
		count = word()
	}
	if !matches || rings != 1 || count == 0 || int64(len(rest)) != int64(count)*wkbPointBytes {
		return w, errNotShape
	}
	return wkb{w.order, rest}, nil
}

func (w wkb) count() int { return len(w.bytes) / wkbPointBytes }

func (w wkb) point(i int) []byte { return w.bytes[i*wkbPointBytes:][:wkbPointBytes] }

func (w wkb) appendPoint(dst []byte, i int) []byte {
	x, y := math.Float64frombits(w.order.Uint64(w.point(i))), math.Float64frombits(w.order.Uint64(w.point(i)[8:]))
	dst = strconv.AppendFloat(append(dst, '('), x, 'g', -1, 64)
	return append(strconv.AppendFloat(append(dst, ','), y, 'g', -1, 64), ')')
}

// appendPoints writes the first count points between the brackets.
func (w wkb) appendPoints(dst []byte, count int, brackets string) []byte {
	dst = w.appendPoint(append(dst, brackets[0]), 0)
	for i := 1; i < count; i++ {
		dst = w.appendPoint(append(dst, ','), i)
	}
	return append(dst, brackets[1])
}

// objectsAs serves a type with one spelling for objects, and another for every other value.
func objectsAs(object, other encodeFunc) encodeFunc {
	return func(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
		if v.Kind == decode.Object {
			return object(e, dst, v)
		}
		return other(e, dst, v)
	}
}

// appendFields writes the numbers in an object's fields, with commas between them.
func (e *Encoder) appendFields(dst []byte, v *decode.Value, names ...string) ([]byte, error) {
	for i, name := range names {
		field, err := e.reader.Field(v, name)
		if field == nil || err != nil {
			return dst, errNotShape
		}
		if i > 0 {
			dst = append(dst, ',')
		}
		if dst, err = e.appendNumber(dst, field); err != nil {
			return dst, err
		}
	}
	return dst, nil
}

func encodePoint(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	if x, _ := e.reader.Field(v, "x"); x != nil {
		dst, err := e.appendFields(append(dst, '('), v, "x", "y")
		return append(dst, ')'), err
	}
	points, err := e.pointsOf(v, wkbPoint)
	if err != nil {
		return dst, err
	}
	return points.appendPoint(dst, 0), nil
}

func encodeLine(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	dst, err := e.appendFields(append(dst, '{'), v, "a", "b", "c")
	return append(dst, '}'), err
}

func encodeCircle(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	center, err := e.reader.Field(v, "center")
	if center == nil || err != nil {
		return dst, errNotShape
	}
	if dst, err = encodePoint(e, append(dst, '<'), center); err != nil {
		return dst, err
	}
	dst, err = e.appendFields(append(dst, ','), v, "radius")
	return append(dst, '>'), err
}

// encodeBox takes two opposite corners of a ring of four. Only Debezium's word makes a ring a rectangle.
func encodeBox(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	ring, err := e.pointsOf(v, wkbPolygon)
	if err != nil || ring.count() != 5 || e.reader.ShapeOf(v) != decode.Box {
		return dst, errNotShape
	}
	return ring.appendPoint(append(ring.appendPoint(dst, 0), ','), 2), nil
}

func encodeSegment(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	ends, err := e.pointsOf(v, wkbLineString)
	if err != nil || ends.count() != 2 {
		return dst, errNotShape
	}
	return ends.appendPoints(dst, 2, "[]"), nil
}

func encodePath(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	points, err := e.pointsOf(v, wkbLineString)
	if err != nil {
		return dst, err
	}
	if string(e.reader.Extension(v, "closed")) == "true" {
		return points.appendPoints(dst, points.count(), "()"), nil
	}
	return points.appendPoints(dst, points.count(), "[]"), nil
}

// encodePolygon drops the point that closes a ring in WKB, which Postgres leaves unsaid.
func encodePolygon(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	ring, err := e.pointsOf(v, wkbPolygon)
	if err != nil {
		return dst, err
	}
	count := ring.count()
	if count > 1 && string(ring.point(0)) == string(ring.point(count-1)) {
		count--
	}
	return ring.appendPoints(dst, count, "()"), nil
}
