package fetch

import (
	"runtime/debug"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// largestCopy is the largest Kafka batch that is copied out of the scratch buffer. A larger one takes the buffer with it.
const largestCopy = 2 << 20

// hugeBatch is the size from which a few Kafka batches that await the collector would pass a member's memory.
const hugeBatch = 16 << 20

// decompressor serves all of a pipeline's clients, one Kafka batch at a time: hold its lock to use it.
type decompressor struct {
	sync.Mutex
	// bounded keeps to limits.decompressed_batch_bytes.
	bounded kgo.Decompressor
	// scratch is where gzip and lz4 grow their output. The client's own would keep a second copy of the largest batch.
	scratch []byte
	// lastSize is that of the last batch. A buffer that has to grow to a large size leaves as much again in garbage.
	lastSize int
}

// option has a client make the bounded decompressor, which adopt then takes. There is no other way to get one.
func (d *decompressor) option() kgo.Opt { return kgo.WithDecompressor(kgo.DefaultDecompressor(d)) }

func (d *decompressor) adopt(client *kgo.Client) {
	d.bounded = client.OptValue(kgo.WithDecompressor).(kgo.Decompressor)
}

func (d *decompressor) decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if d.lastSize >= hugeBatch {
		debug.FreeOSMemory()
	}
	records, err := d.bounded.Decompress(src, codec)
	if d.lastSize = len(records); err != nil || !streams(codec) {
		return records, err
	}
	copied := len(records) <= largestCopy || len(records) < cap(records)/4
	d.scratch = nil
	if !copied {
		return records, nil
	}
	if cap(records) <= 2*largestCopy {
		d.scratch = records
	}
	return slices.Clone(records), nil
}

// streams reports whether a codec's output has a size that is known only at its end.
func streams(codec kgo.CompressionCodecType) bool {
	return codec == kgo.CodecGzip || codec == kgo.CodecLz4
}

// GetDecompressBytes implements kgo.PoolDecompressBytes.
func (d *decompressor) GetDecompressBytes(_ []byte, codec kgo.CompressionCodecType) []byte {
	if !streams(codec) {
		return nil
	}
	return slices.Grow(d.scratch[:0], 1+d.lastSize+d.lastSize/16) // nil would mean the client's own buffer
}

// PutDecompressBytes implements kgo.PoolDecompressBytes.
func (*decompressor) PutDecompressBytes([]byte) {}
