package config

import (
	"errors"
	"reflect"
	"regexp"
	"time"

	"go.yaml.in/yaml/v3"
)

// Resolve returns a copy of a Config that was built in code, as Load would have read
// it from YAML: each zero value has its default, and each route its name. It leaves c
// as it is, and changes nothing more in a Config that it or Load has returned.
// Its error is an *Error.
func Resolve(c *Config) (*Config, error) {
	if c == nil {
		return nil, Invalid(errors.New("the configuration is nil"))
	}
	d, resolved := newDecoder("")
	d.adopt(reflect.ValueOf(c).Elem(), reflect.ValueOf(resolved).Elem(), "", "")
	d.validate(resolved)
	d.checkFiles(resolved)
	return d.result(resolved)
}

// adopt is decode for a Go value: it copies given into v, whose default stays where given is zero.
func (d *decoder) adopt(given, v reflect.Value, tag reflect.StructTag, path string) {
	switch t := v.Type(); {
	case given.IsZero():
	case isScalar(t):
		if err := d.adoptScalar(given, v, tag); err != nil {
			d.fail(new(yaml.Node), path, err)
		}
	case t.Kind() == reflect.Slice:
		d.adoptList(given, v, tag, path)
	case t.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(t))
		for key, value := range given.Seq2() {
			elem := newValue(t.Elem())
			d.adopt(value, elem, "", child(path, key.String()))
			v.SetMapIndex(key, elem)
		}
	default:
		from, section := reflect.Indirect(given), enter(v)
		for field := range section.Type().Fields() {
			d.adopt(from.FieldByIndex(field.Index), section.FieldByIndex(field.Index), field.Tag, child(path, field.Tag.Get("yaml")))
		}
	}
}

func (d *decoder) adoptList(given, v reflect.Value, tag reflect.StructTag, path string) {
	for i := range given.Len() {
		if tag.Get("commas") != "" {
			if err := d.decodeText(given.Index(i).String(), v, tag); err != nil {
				d.fail(new(yaml.Node), path, err)
			}
			continue
		}
		elem := newValue(v.Type().Elem())
		d.adopt(given.Index(i), elem, tag, item(path, i))
		if !elem.IsZero() {
			v.Set(reflect.Append(v, elem))
		}
	}
}

func (d *decoder) adoptScalar(given, v reflect.Value, tag reflect.StructTag) error {
	if given.Kind() == reflect.String {
		return d.decodeText(given.String(), v, tag)
	}
	switch value := given.Interface().(type) {
	case *regexp.Regexp:
		return d.decodeText(unanchored(value), v, tag)
	case *time.Location:
		if value == time.Local {
			return errLocalZone
		}
	case Start:
		if value.Latest && !value.Time.IsZero() {
			return errors.New("must be latest or a time, not both")
		}
		given = reflect.ValueOf(Start{Latest: value.Latest, Time: value.Time.UTC()})
	}
	if err := checkBounds(given, tag); err != nil {
		return err
	}
	v.Set(given)
	return nil
}
