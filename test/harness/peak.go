package harness

import "time"

// PeakMiBAtEnd waits for a process that ends by itself, and returns the most memory that it was seen to have held.
// The figure that comes with its exit status would count the test's own memory, from before the exec.
func (p *Process) PeakMiBAtEnd() int {
	var peak uint64
	for began := time.Now(); p.Running() && time.Since(began) < patience; time.Sleep(5 * time.Millisecond) {
		if now, err := p.child.PeakMemory(); err == nil {
			peak = max(peak, now)
		}
	}
	return int(peak >> 20)
}
