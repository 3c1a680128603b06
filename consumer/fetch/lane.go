package fetch

import "time"

// lane is a kind of client. Cursors that fare alike share one, because what a
// client does for one partition costs all of them: to take a partition off
// cancels every fetch, and to resume one waits out the fetch that is under way.
type lane struct {
	// fetchWait is how long a broker holds a fetch for which it has no records.
	fetchWait time.Duration
	// patience is how long all cursors wait for one that has no room, before that one is paused.
	patience time.Duration
}

var (
	// steadyLane is where a partition starts, and stays while its flow keeps up or has the client to itself.
	steadyLane = &lane{fetchWait: FetchWait, patience: 200 * time.Millisecond}
	// backlogLane has the cursors that would keep others waiting. A resume takes effect at once.
	backlogLane = &lane{fetchWait: 50 * time.Millisecond, patience: 50 * time.Millisecond}
	// retryLane has the cursors that read a partition anew, until they have stored
	// a batch. Each gets one small fetch, so a flow that keeps failing costs little.
	retryLane = &lane{fetchWait: 50 * time.Millisecond}
)

// settleAfter is how long a cursor must have had room to return to the steady lane.
const settleAfter = 5 * time.Second

// next returns the lane that one of this lane's cursors now belongs in.
func (l *lane) next(a *assignment, state CursorState) *lane {
	switch {
	case l == steadyLane && a.paused:
		return backlogLane
	case l == retryLane && state.Stored != a.Start.Position:
		return backlogLane
	case !a.full && time.Since(a.lastFull) >= settleAfter:
		return steadyLane
	}
	return l
}
