package sink

import "sync"

// maxStreak bounds the number of batches that Redis must get right to be trusted again.
const maxStreak = 64

// markTrust decides whether to try the fast write. One that fails leaves dead rows and a line in the server's
// log, so each failure doubles the streak of batches whose marks must be right before the next is tried.
type markTrust struct {
	mu sync.Mutex
	// streak is how many right batches in a row earn trust, and remaining how many are still to come.
	streak, remaining int
	// rereading is set while the marks are not trusted and batches insert nothing.
	rereading bool
}

func (t *markTrust) trusted() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.remaining == 0
}

func (t *markTrust) paused() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.rereading
}

// confirmed takes note of a fast write that committed.
func (t *markTrust) confirmed() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.streak = max(t.streak-1, 0)
}

// refuted takes note of a fast write whose marks were wrong.
func (t *markTrust) refuted() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.remaining == 0 { // batches that ran side by side fail for one cause, which counts once
		t.streak = min(max(2*t.streak, 2), maxStreak)
	}
	t.remaining = t.streak
}

// observe takes note of what a plain write inserted, and of whether Redis called as many keys new.
func (t *markTrust) observe(inserted int, marks *Marks) {
	t.mu.Lock()
	defer t.mu.Unlock()
	right := marks != nil && inserted == CountNew(marks.Seen)
	t.rereading = t.remaining > 0 && inserted == 0 && !right
	switch {
	case t.remaining == 0 || marks == nil:
	case right:
		t.remaining--
	default:
		t.remaining = t.streak
	}
}
