package dedupe

import (
	"encoding/binary"
	"fmt"

	"github.com/zeebo/xxh3"
)

const (
	// A digest's low byte picks its shard. Many shards keep each set small
	// enough to expire without stalling Redis.
	shards = 256
	// Shards of one group share a hash tag, so one script can reach them all.
	shardsPerGroup = 8
	// memberSize bytes of the digest follow the shard byte and are stored. Six
	// is the most that fits Redis's smallest allocation. mark.lua agrees.
	memberSize = 6
	// chunkSize bounds the members of one script call, and so how long it
	// blocks Redis. It must stay below the 8,000 values of Lua's unpack.
	chunkSize = 2048
)

// keySpace holds the Redis key names of one key space.
type keySpace struct {
	control string // hash-tagged stem of the locks, the live batches and the turn
	groups  [shards / shardsPerGroup]string
	slices  [shards][2]string // current, previous
	// marking admits one batch of this process at a time, so that they need
	// not compete for the turn in Redis.
	marking chan struct{}
}

// newKeySpace hashes the name, whose braces would otherwise choose the slot.
func newKeySpace(prefix, name string) *keySpace {
	id := xxh3.HashString(name)
	s := &keySpace{control: fmt.Sprintf("%s:{%016x}:", prefix, id), marking: make(chan struct{}, 1)}
	for group := range s.groups {
		s.groups[group] = fmt.Sprintf("%s:{%016x.%02x}:", prefix, id, group)
	}
	for shard := range s.slices {
		stem := fmt.Sprintf("%s%02x:", s.groups[shard/shardsPerGroup], shard)
		s.slices[shard] = [2]string{stem + "current", stem + "previous"}
	}
	return s
}

func (s *keySpace) lock(token string) string { return s.control + "lock:" + token }
func (s *keySpace) live() string             { return s.control + "live" }
func (s *keySpace) turn() string             { return s.control + "turn" }

func (s *keySpace) receipt(token string, c chunk) string {
	return fmt.Sprintf("%sreceipt:%s:%d", s.groups[c.runs[0].shard/shardsPerGroup], token, c.start)
}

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

// pack sorts digests by shard and cuts them into chunks. With oneSlot, no
// chunk spans two groups.
func pack(digests []uint64, oneSlot bool) packed {
	var counts, next [shards]int
	for _, digest := range digests {
		counts[digest%shards]++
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
		sameGroup := c.runs[0].shard/shardsPerGroup == r.shard/shardsPerGroup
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
