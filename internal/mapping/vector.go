package mapping

import (
	"errors"

	"oncesink/internal/decode"
)

var errNotSparse = errors.New("a sparse vector is an object of dimensions and vector, which maps positions from 1 to numbers")

func (e *Encoder) appendNumber(dst []byte, v *decode.Value) ([]byte, error) {
	d, err := e.decimalOf(v, "")
	if err != nil {
		return dst, err
	}
	if d.negative && len(d.digits) == 0 && d.form == finite { // A float keeps the sign of a zero.
		return append(dst, "-0"...), nil
	}
	return d.appendText(dst), nil
}

// coordinates writes an array of numbers between the brackets.
func coordinates(brackets string) encodeFunc {
	return func(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
		if v.Kind != decode.Array {
			return encodeText(e, dst, v)
		}
		dst, err := e.appendList(append(dst, brackets[0]), v, ',', e.appendNumber)
		return append(dst, brackets[1]), err
	}
}

// encodeSparseVector writes Debezium's object as {position:number,...}/dimensions.
func encodeSparseVector(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	entries, err := e.reader.Field(v, "vector")
	if err != nil || entries == nil || entries.Kind != decode.Array && entries.Kind != decode.Object {
		return dst, errNotSparse
	}
	dst, err = e.appendList(append(dst, '{'), entries, ',', func(dst []byte, entry *decode.Value) ([]byte, error) {
		position, number := decode.Text(entry.Name), entry
		if entries.Kind == decode.Array {
			// A map whose keys are not strings has pairs in JSON, and records of key and value in Avro.
			pair, err := e.reader.Members(entry)
			if err != nil || len(pair) != 2 || entry.Kind == decode.Object && string(pair[0].Name) != "key" {
				return dst, errNotSparse
			}
			position, number = pair[0], &pair[1]
		}
		dst, err := e.appendNumber(dst, &position)
		if err != nil {
			return dst, err
		}
		return e.appendNumber(append(dst, ':'), number)
	})
	if err == nil {
		dst, err = e.appendFields(append(dst, "}/"...), v, "dimensions")
	}
	if err != nil {
		return dst, errNotSparse
	}
	return dst, nil
}
