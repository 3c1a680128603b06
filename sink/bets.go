package sink

import "sync"

// maxProof bounds the number of batches that Redis must get right to be trusted again.
const maxProof = 64

// bets decides whether to try the fast write. A lost bet leaves dead rows and a
// line in the server's log, so each loss doubles the proof that the next bet needs.
type bets struct {
	mu sync.Mutex
	// proof is how many right batches in a row earn trust, and owed how many are still to come.
	proof, owed int
	// rereading is set while trust is owed and batches insert nothing.
	rereading bool
}

func (b *bets) trusted() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.owed == 0
}

func (b *bets) won() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.proof = max(b.proof-1, 0)
}

func (b *bets) lost() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.owed == 0 { // batches that ran side by side lose to one cause
		b.proof = min(max(2*b.proof, 2), maxProof)
	}
	b.owed = b.proof
}

// observe takes note of what a plain write inserted, and of whether Redis called as many keys new.
func (b *bets) observe(inserted int, marks *Marks) {
	b.mu.Lock()
	defer b.mu.Unlock()
	right := marks != nil && inserted == CountNew(marks.Seen)
	b.rereading = b.owed > 0 && inserted == 0 && !right
	switch {
	case b.owed == 0 || marks == nil:
	case right:
		b.owed--
	default:
		b.owed = b.proof
	}
}

// WantsMarks reports whether the next batch is worth marking. It is not where
// the table takes no COPY, or while stored rows are being read again behind a
// cold Redis: those marks would be wrong, and the first new row ends the pause.
func (t *Table) WantsMarks() bool {
	t.bets.mu.Lock()
	defer t.bets.mu.Unlock()
	return t.Copies() && !t.bets.rereading
}
