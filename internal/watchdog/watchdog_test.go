package watchdog

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyWorkThatOutlivesEveryTimeoutIsWedged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := New(time.Minute)
		loop, batch, finished := w.NewTask("a loop", 1), w.NewTask("a batch", 1), w.NewTask("finished work", 1)
		batch.Begin()
		finished.Begin()
		finished.End()
		for range batch.limit / time.Minute {
			loop.Begin()
			time.Sleep(time.Minute)
			if err := w.Overdue(); err != nil {
				t.Fatal(err)
			}
		}
		time.Sleep(time.Second)
		if err := w.Overdue(); err == nil || !strings.Contains(err.Error(), "a batch") || strings.Contains(err.Error(), "\n") {
			t.Fatalf("got %v, want only the batch to be wedged", err)
		}
		batch.End()
		if err := w.Overdue(); err != nil {
			t.Fatal(err)
		}
	})
}
