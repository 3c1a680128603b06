package dedupe

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/zeebo/xxh3"

	"oncesink/config"
)

const (
	// A digest's low byte picks its shard. Many shards keep each set small
	// enough to expire without stalling Redis.
	shards = 256
	// Shards of one group share a hash tag, so one script can reach them all.
	// mark.lua agrees.
	shardsPerGroup = 8
	// memberSize bytes of the digest follow the shard byte and are stored. Six
	// is the most that fits Redis's smallest allocation. mark.lua agrees.
	memberSize = 6
	// chunkSize bounds the members of one script call, and so how long it
	// blocks Redis. It must stay below the 8,000 values of Lua's unpack.
	chunkSize = 2048

	// markBytes is the most that a mark takes in Redis: 8 bytes of string, 32 of
	// hash entry, and 24 of buckets while its set doubles its table.
	markBytes = 64
	// sliceBytes allows for a slice's name, expiry, empty set and size.
	sliceBytes = 384
)

// store names the Redis keys that hold marks, and holds their limits.
//
// Every key space marks in the same slices. Each shard can therefore keep to its
// share of the memory alone, within its cluster slot, and what it drops is the
// oldest of all key spaces and members.
type store struct {
	groups [shards / shardsPerGroup]string // hash-tagged stems
	sizes  [shards / shardsPerGroup]string // how many marks the group's current slices hold
	slices [shards][2]string               // current, previous

	ttl      time.Duration
	capacity int64 // the most marks in one slice
}

// newStore puts a group in the same cluster slot whatever the prefix.
func newStore(prefix string, ttl time.Duration, maxMemory config.Size) *store {
	s := &store{ttl: ttl, capacity: max(1, (int64(maxMemory)/(2*shards)-sliceBytes)/markBytes)}
	for group := range s.groups {
		s.groups[group] = fmt.Sprintf("%s:{marks.%02x}:", prefix, group)
		s.sizes[group] = s.groups[group] + "sizes"
	}
	for shard := range s.slices {
		stem := fmt.Sprintf("%s%02x:", s.groups[shard/shardsPerGroup], shard)
		s.slices[shard] = [2]string{stem + "current", stem + "previous"}
	}
	return s
}

// keys returns the keys of a chunk, in the order that mark.lua takes them.
func (s *store) keys(token string, c chunk) []string {
	keys := make([]string, 0, 3*len(c.runs)+2)
	keys = append(keys, fmt.Sprintf("%sreceipt:%s:%d", s.groups[c.runs[0].group()], token, c.start))
	for i, r := range c.runs {
		if i == 0 || r.group() != c.runs[i-1].group() {
			keys = append(keys, s.sizes[r.group()])
		}
		keys = append(keys, s.slices[r.shard][:]...)
	}
	return keys
}

// keySpace is a set of business keys that can be duplicates of each other.
type keySpace struct {
	salt    uint64
	control string // hash-tagged stem of the locks, the live batches and the turn
	// marking admits one batch of this process at a time, so that they need
	// not compete for the turn in Redis.
	marking chan struct{}
}

// newKeySpace hashes the name, whose braces would otherwise choose the slot.
func newKeySpace(prefix, name string) *keySpace {
	id := xxh3.HashString(name)
	return &keySpace{salt: id, control: fmt.Sprintf("%s:{%016x}:", prefix, id), marking: make(chan struct{}, 1)}
}

func (s *keySpace) lock(token string) string { return s.control + "lock:" + token }
func (s *keySpace) live() string             { return s.control + "live" }
func (s *keySpace) turn() string             { return s.control + "turn" }

// member is the stored part of a digest.
type member [memberSize]byte

// packed is a batch's digests in shard order.
type packed struct {
	members []byte  // memberSize bytes each
	index   []int32 // each member's position among the caller's digests
	chunks  []chunk
}

// chunk is the members from start to end, which one script call marks.
type chunk struct {
	start, end int
	runs       []run
}

// run is n neighbouring members of one shard.
type run struct{ shard, n int }

func (r run) group() int { return r.shard / shardsPerGroup }

// pack sorts digests by shard and cuts them into chunks. It mixes salt into
// each, which keeps key spaces apart in the slices that they share. With
// oneSlot, no chunk spans two groups.
func pack(digests []uint64, salt uint64, oneSlot bool) packed {
	var counts, next [shards]int
	for _, digest := range digests {
		counts[(digest^salt)%shards]++
	}
	p := packed{members: make([]byte, len(digests)*memberSize), index: make([]int32, len(digests))}
	at := 0
	for shard, left := range counts {
		next[shard] = at
		for left > 0 {
			n := min(left, chunkSize)
			p.addRun(run{shard, n}, at, oneSlot)
			at, left = at+n, left-n
		}
	}
	for i, digest := range digests {
		digest ^= salt
		at := next[digest%shards]
		next[digest%shards]++
		p.index[at] = int32(i)
		to := p.members[at*memberSize:]
		binary.LittleEndian.PutUint32(to, uint32(digest>>8))
		binary.LittleEndian.PutUint16(to[4:], uint16(digest>>40))
	}
	return p
}

func (p *packed) addRun(r run, at int, oneSlot bool) {
	if len(p.chunks) > 0 {
		c := &p.chunks[len(p.chunks)-1]
		sameGroup := c.runs[0].group() == r.group()
		if at+r.n-c.start <= chunkSize && (sameGroup || !oneSlot) {
			c.runs, c.end = append(c.runs, r), at+r.n
			return
		}
	}
	p.chunks = append(p.chunks, chunk{start: at, end: at + r.n, runs: []run{r}})
}

// readAnswer records in seen what mark.lua said of a chunk.
func (p *packed) readAnswer(c chunk, answer string, seen []bool) error {
	if want := 2 * (c.end - c.start); len(answer) != want {
		return fmt.Errorf("the mark script answered with %d bytes, not %d", len(answer), want)
	}
	index := p.index[c.start:]
	for _, r := range c.runs {
		for i := range r.n {
			seen[index[i]] = answer[i]|answer[r.n+i] != 0
		}
		index, answer = index[r.n:], answer[2*r.n:]
	}
	return nil
}
