package mapping

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"strconv"

	"oncesink/config"
	"oncesink/internal/decode"
	"oncesink/internal/row"
)

// The binary format of numeric is four uint16s (count, weight, sign, scale),
// then that count of groups of four digits.
const (
	numericHeader   = 8
	groupDigits     = 4
	numericNegative = 0x4000
	numericNaN      = 0xC000
	numericInfinity = 0xD000
	numericMinusInf = 0xF000
)

const quietNaN = 0x7FF8 << 48

var errTimeAsNumber = errors.New("a date or time needs a unit to become a number: set epoch to days, s, ms, us or ns in the column's entry under columns")

// decimalOf reads a value as an exact number, which lasts until the next call.
// A time becomes a count of the unit.
func (e *Encoder) decimalOf(v *decode.Value, unit config.Epoch) (*decimal, error) {
	text := v.Data()
	switch v.Kind {
	case decode.Number, decode.Decimal, decode.String:
	case decode.Int:
		e.scratch = strconv.AppendInt(e.scratch[:0], v.Int(), 10)
		text = e.scratch
	case decode.Float32, decode.Float64:
		e.scratch = appendFloatDigits(e.scratch[:0], v)
		text = e.scratch
	case decode.Bits:
		n, err := strconv.ParseUint(cmp.Or(borrow(text), "0"), 2, 64)
		if err != nil {
			return nil, errRange
		}
		e.scratch = strconv.AppendUint(e.scratch[:0], n, 10)
		text = e.scratch
	case decode.Date, decode.Timestamp, decode.LocalTimestamp:
		return e.countOf(v, unit)
	default:
		if inner, ok := e.unwrapped(v); ok {
			return e.decimalOf(inner, unit)
		}
		return nil, errKind(v, "a number")
	}
	err := e.number.parse(text)
	if err != nil && javaSpecials[string(text)] != nil {
		err = e.number.parse(javaSpecials[string(text)])
	}
	return &e.number, err
}

// javaSpecials are how Debezium spells the infinities with decimal.handling.mode=string. Its NAN is Postgres's too.
var javaSpecials = map[string][]byte{"POSITIVE_INFINITY": []byte("Infinity"), "NEGATIVE_INFINITY": []byte("-Infinity")}

// appendFloatDigits writes a float's shortest digits, or all of them for a
// whole number that an integer column could hold.
func appendFloatDigits(dst []byte, v *decode.Value) []byte {
	f, bits := v.Float(), 64
	if v.Kind == decode.Float32 {
		bits = 32
	}
	if f == math.Trunc(f) && math.Abs(f) <= -math.MinInt64 {
		return strconv.AppendFloat(dst, f, 'f', 0, bits)
	}
	return strconv.AppendFloat(dst, f, 'e', -1, bits)
}

// countOf returns how many of the unit lie between 1970-01-01 and a date or timestamp.
func (e *Encoder) countOf(v *decode.Value, unit config.Epoch) (*decimal, error) {
	seconds, nanos := v.Time().Unix(), int64(v.Time().Nanosecond())
	places, ok := secondPlaces(unit)
	if unit == config.EpochDays {
		seconds, _ = floorDivMod(seconds, secondsPerDay)
		nanos = 0
	} else if !ok {
		return nil, errTimeAsNumber
	}
	e.scratch = e.scratch[:0]
	if seconds < 0 && nanos > 0 {
		e.scratch, seconds, nanos = append(e.scratch, '-'), -seconds-1, 1e9-nanos
	}
	e.scratch = appendPadded(append(strconv.AppendInt(e.scratch, seconds, 10), '.'), nanos, 9)
	d := &e.number
	err := d.parse(appendExponent(e.scratch, places))
	d.trimScale()
	return d, err
}

func (b *codecBuilder) integer(size int) codec {
	unused := 64 - 8*size
	return codec{
		encode: func(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
			n, err := b.integerOf(e, v)
			if err != nil {
				return dst, err
			}
			if n<<unused>>unused != n {
				return dst, errRange
			}
			return binary.BigEndian.AppendUint64(dst, uint64(n<<unused))[:len(dst)+size], nil
		},
		text: func(dst, value []byte) []byte {
			var wide [8]byte
			copy(wide[:], value)
			return strconv.AppendInt(dst, int64(binary.BigEndian.Uint64(wide[:]))>>unused, 10)
		},
	}
}

func (r *rules) integerOf(e *Encoder, v *decode.Value) (int64, error) {
	const safeDigits = 18
	if v.Kind == decode.Int {
		return v.Int(), nil
	}
	if v.Kind == decode.Number {
		if digits, rest := cutDigits(v.Data()); len(rest) == 0 && len(digits) <= safeDigits {
			return digitsValue(digits), nil
		}
	}
	d, err := e.decimalOf(v, r.Epoch)
	if err != nil {
		return 0, err
	}
	if !d.fits(0) && !r.Round {
		return 0, errFraction
	}
	d.round(0)
	return d.whole()
}

func numericBounds(t *row.Type) (precision, scale int, bounded bool) {
	modifier := t.Modifier - varlenaHeader
	// The scale is a signed number in the low eleven bits.
	return int(modifier >> 16), int(modifier << 21 >> 21), modifier >= 0
}

func (b *codecBuilder) numeric(t *row.Type) codec {
	precision, scale, bounded := numericBounds(t)
	return codec{
		guarded: b.key,
		text:    numericText,
		encode: func(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
			d, err := e.decimalOf(v, b.Epoch)
			if err != nil {
				return dst, err
			}
			if bounded {
				if b.exact() && !d.fits(scale) {
					return dst, errKeyRounded
				}
				d.round(scale)
				if d.form == infinite || len(d.digits) > 0 && d.point > precision-scale {
					if b.key {
						return dst, errRange
					}
					d.trimScale() // Postgres refuses it, unless the record is a duplicate.
				}
			}
			if d.point > maxWholeDigits || d.scale > maxFractionDigits {
				return dst, errDigits
			}
			return appendNumeric(dst, d), nil
		},
	}
}

func appendNumeric(dst []byte, d *decimal) []byte {
	var count, weight, first, sign, scale int
	switch {
	case d.form == notANumber:
		sign = numericNaN
	case d.form == infinite && d.negative:
		sign = numericMinusInf
	case d.form == infinite:
		sign = numericInfinity
	case len(d.digits) == 0:
		scale = d.scale
	default:
		weight, scale = (d.point-1)>>2, d.scale
		first = d.point - groupDigits*(weight+1)
		count = (len(d.digits) - first + groupDigits - 1) / groupDigits
		if d.negative {
			sign = numericNegative
		}
	}
	for _, word := range [...]int{count, weight, sign, scale} {
		dst = binary.BigEndian.AppendUint16(dst, uint16(word))
	}
	for i := first; count > 0; i, count = i+groupDigits, count-1 {
		dst = binary.BigEndian.AppendUint16(dst, uint16(d.digit(i)*1000+d.digit(i+1)*100+d.digit(i+2)*10+d.digit(i+3)))
	}
	return dst
}

func numericText(dst, value []byte) []byte {
	word := func(i int) uint16 { return binary.BigEndian.Uint16(value[2*i:]) }
	// The digits are spelled out past the end of dst, and the text is then moved over them.
	start := len(dst)
	for i := numericHeader / 2; i < len(value)/2; i++ {
		dst = appendPadded(dst, int64(word(i)), groupDigits)
	}
	sign, end := word(2), len(dst)
	d := decimal{
		digits: dst[start:], point: groupDigits * (int(int16(word(1))) + 1), scale: int(word(3)),
		negative: sign == numericNegative || sign == numericMinusInf,
	}
	switch sign {
	case numericNaN:
		d.form = notANumber
	case numericInfinity, numericMinusInf:
		d.form = infinite
	}
	d.trimZeros()
	return dropBetween(d.appendText(dst), start, end)
}

// dropBetween removes buf[start:end], which served as scratch for what follows it.
func dropBetween(buf []byte, start, end int) []byte { return append(buf[:start], buf[end:]...) }

// appendPadded writes a number that is not negative with at least width digits.
func appendPadded(dst []byte, n int64, width int) []byte {
	var buf [20]byte
	i := len(buf)
	for ; n > 0 || len(buf)-i < width; n /= 10 {
		i--
		buf[i] = '0' + byte(n%10)
	}
	return append(dst, buf[i:]...)
}

func (b *codecBuilder) float(bits int) codec {
	return codec{
		guarded: b.key,
		text:    floatText,
		encode: func(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
			f, err := b.floatOf(e, v, bits)
			// Postgres holds all NaNs equal, and -0 equal to 0, so each has one cell.
			if math.IsNaN(f) {
				f = math.Float64frombits(quietNaN)
			} else if b.key && f == 0 {
				f = 0
			}
			if bits == 32 {
				return binary.BigEndian.AppendUint32(dst, math.Float32bits(float32(f))), err
			}
			return binary.BigEndian.AppendUint64(dst, math.Float64bits(f)), err
		},
	}
}

func (r *rules) floatOf(e *Encoder, v *decode.Value, bits int) (float64, error) {
	if v.Kind == decode.Float32 || v.Kind == decode.Float64 && bits == 64 {
		return v.Float(), nil
	}
	// A zero may be an underflow, and a long number may be past the limits.
	const shortNumber = 30
	if text := v.Data(); v.Kind == decode.Number && !r.key && len(text) <= shortNumber {
		if f, err := strconv.ParseFloat(borrow(text), bits); err == nil && f != 0 {
			return f, nil
		}
	}
	d, err := e.decimalOf(v, r.Epoch)
	if err != nil {
		return 0, err
	}
	e.scratch = d.appendText(e.scratch[:0])
	f, err := strconv.ParseFloat(borrow(e.scratch), bits)
	if err != nil || f == 0 && len(d.digits) > 0 {
		return 0, errRange
	}
	if r.exact() && len(d.digits) > 0 && !spells(d, f, -1, bits) && !spells(d, f, len(d.digits)-1, bits) {
		return 0, errKeyRounded
	}
	return f, nil
}

// spells reports whether d is what f prints as, at a precision of strconv's.
func spells(d *decimal, f float64, precision, bits int) bool {
	var buf [32]byte
	var printed decimal
	err := printed.parse(strconv.AppendFloat(buf[:0], f, 'e', precision, bits))
	return err == nil && printed.point == d.point && string(printed.digits) == string(d.digits)
}

func floatText(dst, value []byte) []byte {
	f, bits := float64(math.Float32frombits(binary.BigEndian.Uint32(value))), 8*len(value)
	if bits == 64 {
		f = math.Float64frombits(binary.BigEndian.Uint64(value))
	}
	if math.IsInf(f, 0) {
		return (&decimal{form: infinite, negative: f < 0}).appendText(dst)
	}
	return strconv.AppendFloat(dst, f, 'g', -1, bits)
}
