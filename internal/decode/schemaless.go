package decode

// These read a value of a Schemaless change, for a caller that knows from its column what the value must be.

// Base64 returns a String's bytes, if it is base64 as JsonConverter writes it.
func (r *Reader) Base64(v *Value) (Value, bool) {
	decoded := parseBase64(r, *v)
	return decoded, v.Kind == String && decoded.Kind == Bytes
}

// Unscaled returns the Decimal that Bytes hold at a scale.
func (r *Reader) Unscaled(v *Value, scale int) Value { return r.decimal(v.data, int64(scale)) }

// VariableScale returns the Decimal that an object of scale and value holds, and any other value as it is.
func (r *Reader) VariableScale(v *Value) Value {
	if members, err := r.Members(v); err != nil || len(members) != 2 {
		return *v
	}
	scale, encoded := parseInteger(r, r.member(v, "scale")), r.member(v, "value")
	if unscaled, ok := r.Base64(&encoded); ok && scale.Kind == Int {
		return r.decimal(unscaled.data, scale.n)
	}
	return *v
}
