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

// observe takes note of whether a plain write inserted as many rows as Redis called new.
func (b *bets) observe(right bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.owed == 0:
	case right:
		b.owed--
	default:
		b.owed = b.proof
	}
}
