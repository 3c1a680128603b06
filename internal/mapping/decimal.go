package mapping

import (
	"bytes"
	"errors"
	"math"
	"strconv"
)

// The limits are those of Postgres's numeric type.
const (
	maxWholeDigits    = 131072
	maxFractionDigits = 16383
	maxExponent       = 1_000_000
	// maxPadding bounds the zeros written in place of an exponent, so that
	// text is never much longer than the input that it came from.
	maxPadding = 40
)

var (
	errNotNumber = errors.New("the value is not a number")
	errDigits    = errors.New("the number is past the limit of 131072 digits before the decimal point and 16383 after it")
	errFraction  = errors.New("the number has a fraction, and the column holds integers")
	errRange     = errors.New("the value is out of the type's range")
)

type form uint8

const (
	finite form = iota
	infinite
	notANumber
)

// decimal is an exact number: 0.digits × 10^point.
type decimal struct {
	// digits has no leading or trailing zeros, and is empty for zero.
	digits []byte
	point  int
	// scale is the number of decimal places shown, trailing zeros included.
	scale    int
	negative bool
	form     form
}

// parse reads a number as JSON or Postgres spell it, reusing d's storage.
func (d *decimal) parse(text []byte) error {
	*d = decimal{digits: d.digits[:0]}
	text, d.negative = cutSign(trimSpace(text))
	whole, rest := cutDigits(text)
	var fraction []byte
	if len(rest) > 0 && rest[0] == '.' {
		fraction, rest = cutDigits(rest[1:])
	}
	if len(whole)+len(fraction) == 0 {
		return d.parseWord(text)
	}
	if len(whole)+len(fraction) > maxWholeDigits+maxFractionDigits {
		return errDigits
	}
	exponent, err := parseExponent(rest)
	if err != nil {
		return err
	}
	d.digits = append(append(d.digits, whole...), fraction...)
	d.point, d.scale = len(whole)+exponent, max(len(fraction)-exponent, 0)
	d.trimZeros()
	return nil
}

func (d *decimal) parseWord(word []byte) error {
	switch {
	case isWord(word, "infinity"), isWord(word, "inf"):
		d.form = infinite
	case isWord(word, "nan") && !d.negative:
		d.form = notANumber
	default:
		return errNotNumber
	}
	return nil
}

func parseExponent(text []byte) (int, error) {
	if len(text) == 0 {
		return 0, nil
	}
	unsigned, negative := cutSign(text[1:])
	digits, rest := cutDigits(unsigned)
	if text[0]|lowerCaseBit != 'e' || len(digits) == 0 || len(rest) > 0 {
		return 0, errNotNumber
	}
	exponent := 0
	for _, c := range digits {
		if exponent = exponent*10 + int(c-'0'); exponent > maxExponent {
			return 0, errDigits
		}
	}
	if negative {
		exponent = -exponent
	}
	return exponent, nil
}

func (d *decimal) trimZeros() {
	if len(d.digits) > 0 && d.digits[0] == '0' {
		significant := bytes.TrimLeft(d.digits, "0")
		d.point -= len(d.digits) - len(significant)
		d.digits = d.digits[:copy(d.digits, significant)]
	}
	if d.digits = bytes.TrimRight(d.digits, "0"); len(d.digits) == 0 {
		d.point = 0
	}
}

// trimScale shows no trailing zeros. With decimal places, the text of 1e99999 would spell out every zero.
func (d *decimal) trimScale() { d.scale = max(len(d.digits)-d.point, 0) }

// digit returns the digit at a position counted as digits are, and 0 outside them.
func (d *decimal) digit(i int) int {
	if i < 0 || i >= len(d.digits) {
		return 0
	}
	return int(d.digits[i] - '0')
}

// fits reports whether rounding to so many decimal places would change nothing.
func (d *decimal) fits(places int) bool {
	return len(d.digits) == 0 || len(d.digits)-d.point <= places
}

// round goes to so many decimal places, halves away from zero as in Postgres.
func (d *decimal) round(places int) {
	d.scale = max(places, 0)
	if d.fits(places) {
		return
	}
	keep := d.point + places
	up := d.digit(keep) >= 5
	d.digits = d.digits[:max(keep, 0)]
	if up {
		if d.digits = bytes.TrimRight(d.digits, "9"); len(d.digits) == 0 {
			d.digits, d.point = append(d.digits, '0'), d.point+1
		}
		d.digits[len(d.digits)-1]++
	}
	d.trimZeros()
}

// whole returns the number without its fraction.
func (d *decimal) whole() (int64, error) {
	const maxInt64Digits = 19
	if d.form != finite || d.point > maxInt64Digits {
		return 0, errRange
	}
	var n uint64
	for i := range d.point {
		n = n*10 + uint64(d.digit(i))
	}
	switch {
	case d.negative && n <= -math.MinInt64:
		return int64(-n), nil
	case n <= math.MaxInt64:
		return int64(n), nil
	}
	return 0, errRange
}

// appendText writes the number as Postgres text input that keeps its scale.
func (d *decimal) appendText(dst []byte) []byte {
	if d.form == notANumber {
		return append(dst, "NaN"...)
	}
	if d.negative {
		dst = append(dst, '-')
	}
	switch {
	case d.form == infinite:
		return append(dst, "Infinity"...)
	case d.scale == 0 && d.point-len(d.digits) > maxPadding:
		return appendExponent(append(dst, d.digits...), d.point-len(d.digits))
	case len(d.digits) == 0 && d.scale > maxPadding:
		return appendExponent(append(dst, '0'), -d.scale)
	case d.point < -maxPadding:
		return appendExponent(d.appendDigits(dst, 0, d.point+d.scale), -d.scale)
	}
	dst = d.appendDigits(dst, 0, d.point)
	if d.scale > 0 {
		dst = d.appendDigits(append(dst, '.'), d.point, d.point+d.scale)
	}
	return dst
}

// appendDigits writes the digits at positions from to to, or 0 if there are none.
func (d *decimal) appendDigits(dst []byte, from, to int) []byte {
	if to <= from {
		return append(dst, '0')
	}
	for i := from; i < to; i++ {
		dst = append(dst, '0'+byte(d.digit(i)))
	}
	return dst
}

func appendExponent(dst []byte, exponent int) []byte {
	return strconv.AppendInt(append(dst, 'e'), int64(exponent), 10)
}
