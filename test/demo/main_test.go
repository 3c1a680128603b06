package main

import (
	"regexp"
	"strings"
	"testing"

	"oncesink/test/workload"
)

func TestTheDemoEndsWithEveryOrderOnce(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), 5000, &out); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	for _, want := range []string{`Killed with [1-9]`, `The replay restored [1-9]`, `orders +4,500 +4,500`, `Every order is in the table once`} {
		if !regexp.MustCompile(want).MatchString(out.String()) {
			t.Errorf("the story lacks %q:\n%s", want, &out)
		}
	}
}

func TestAChangedValueIsAMismatch(t *testing.T) {
	d := &demo{stream: workload.Stream{Shape: workload.Orders, Records: 100, Partitions: 1}, out: t.Output()}
	defer d.closers.Close()
	if err := d.open(t.Context(), d.stream); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		sql   string
		match bool
	}{
		{"insert into orders table sent", true},
		{"update orders set amount = amount + 0.01 where order_id = (select min(order_id) from orders)", false},
	} {
		if _, err := d.conn.Exec(t.Context(), step.sql); err != nil {
			t.Fatal(err)
		}
		if err := d.compare(t.Context()); (err == nil) != step.match {
			t.Errorf("after %q the comparison gave %v", step.sql, err)
		}
	}
}
