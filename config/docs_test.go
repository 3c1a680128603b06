package config

import (
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func reference(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile("../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

func TestTheReferenceHasEverySettingWithItsDefaultAndWords(t *testing.T) {
	rows := map[string][]string{}
	for _, m := range regexp.MustCompile("(?m)^\\| `([a-z_.]+)` \\|([^|]*)\\|(.*)\\|$").FindAllStringSubmatch(reference(t), -1) {
		rows[m[1]] = m
	}
	for root, section := range map[string]reflect.Type{"": reflect.TypeFor[Config](), "tls": reflect.TypeFor[TLS](), "columns": reflect.TypeFor[Column]()} {
		for _, setting := range settings(section, "") {
			if strings.Contains(setting, ".tls.") {
				continue
			}
			path := child(root, setting)
			row, ok := rows[path]
			if !ok {
				t.Errorf("docs/configuration.md has no row for %s", path)
				continue
			}
			delete(rows, path)

			v, field := newValue(section), reflect.StructField{}
			for name := range strings.SplitSeq(setting, ".") {
				if v.Kind() == reflect.Slice {
					v = newValue(v.Type().Elem())
				}
				field, _ = fieldNamed(enter(v).Type(), name)
				v = enter(v).FieldByIndex(field.Index)
			}
			documented := reflect.New(v.Type()).Elem()
			err := new(decoder).decodeText(strings.Trim(row[2], " `"), documented, field.Tag)
			if err != nil || !reflect.DeepEqual(documented.Interface(), v.Interface()) {
				t.Errorf("%s: the page gives the default as %q, the code as %v", path, row[2], v)
			}
			words := strings.Fields(field.Tag.Get("oneof"))
			if slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(row[3], "`"+w+"`") }) {
				t.Errorf("%s: the page must name each of %v", path, words)
			}
		}
	}
	for path := range rows {
		t.Errorf("docs/configuration.md has a row for %s, which is no setting", path)
	}
}

func TestTheReferencesExamplesAreValid(t *testing.T) {
	t.Setenv("DATABASE_URL", "postgres://localhost/shop")
	t.Setenv("KAFKA_PASSWORD", secret)
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(reference(t), -1)
	if len(examples) == 0 {
		t.Fatal("the page has no example")
	}
	for _, m := range examples {
		parse(t, m[1])
	}
}
