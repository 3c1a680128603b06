package fetch

const (
	// fetchBytes is the memory that one round of fetches should take once it is decompressed.
	fetchBytes = 6 << 20
	// maxWireBytes bounds what a round can take when uncompressed records suddenly get small.
	maxWireBytes  = 4 << 20
	minFetchBytes = 1 << 10 // a broker always sends at least one batch
	firstStep     = 128 << 10
)

// fetchSizer sizes one client's fetches by the memory that their records take.
// Kafka's own limits count compressed bytes, for each broker apart.
type fetchSizer struct {
	// target is the memory that a round should take.
	target int
	// size is what is asked of each broker, and most what that may be until the next round.
	size, most int
	// expansion is the memory that a byte from a broker has lately come to.
	expansion float64
	// wire and decoded are the sums of the present round.
	wire, decoded int
	brokers       map[int32]bool
}

func newFetchSizer() fetchSizer {
	return fetchSizer{target: fetchBytes, size: minFetchBytes, most: minFetchBytes, brokers: map[int32]bool{}}
}

// observe takes note of a Kafka batch. Fetches shrink at once, since the client sends the next before a poll returns.
func (s *fetchSizer) observe(broker int32, wire, decoded int) {
	s.brokers[broker] = true
	s.wire, s.decoded = s.wire+wire, s.decoded+decoded
	s.expansion = float64(s.decoded) / float64(max(s.wire, 1))
	s.size = min(s.most, s.fitting())
}

// nextRound lets fetches grow, in steps.
func (s *fetchSizer) nextRound(target int) {
	s.target = target
	if s.decoded > 0 {
		s.size = min(s.fitting(), max(4*s.size, firstStep))
		s.most, s.wire, s.decoded = s.size, 0, 0
	}
}

func (s *fetchSizer) fitting() int {
	return max(int(min(float64(s.target)/s.expansion, maxWireBytes))/len(s.brokers), minFetchBytes)
}
