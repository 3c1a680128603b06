package fetch

import (
	"context"
	"errors"
	"math"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// finding is what a probe has shown.
type finding struct {
	// There is nothing to read below next. With record set, there is a record at it.
	next   int64
	record bool
	// logEnd is the partition's last stable offset.
	logEnd int64
}

// probe fetches a cursor's partition at an offset.
func (g *gapProber) probe(ctx context.Context, c *Cursor, offset int64, size int32, committed bool) (finding, error) {
	leader, epoch, err := g.leaders.PartitionLeader(c.Stream.Topic, c.Start.Partition)
	if err != nil || leader < 0 {
		return finding{}, errors.Join(ErrNoLeader, err)
	}
	opts := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, Offset: offset}
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.CurrentLeaderEpoch = c.Start.Partition, epoch
	partition.FetchOffset, partition.PartitionMaxBytes = offset, size
	req := kmsg.NewPtrFetchRequest()
	req.MaxBytes = math.MaxInt32
	req.Topics = []kmsg.FetchRequestTopic{{
		Topic: c.Stream.Topic, TopicID: c.Stream.BrokerID, Partitions: []kmsg.FetchRequestTopicPartition{partition},
	}}
	if committed {
		req.IsolationLevel, opts.IsolationLevel = 1, kgo.ReadCommitted()
	}
	resp, err := req.RequestWith(ctx, g.fetcher.Client.Broker(int(leader)))
	if err != nil {
		return finding{}, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return finding{}, errors.New("the broker left the partition out of its answer")
	}
	return g.read(&resp.Topics[0].Partitions[0], opts)
}

// read finds the first record in a probe's answer, and decompresses little more than it must.
func (g *gapProber) read(answer *kmsg.FetchResponseTopicPartition, opts kgo.ProcessFetchPartitionOpts) (finding, error) {
	found := finding{next: opts.Offset, logEnd: answer.LastStableOffset}
	if answer.ErrorCode == 0 && len(answer.AbortedTransactions) == 0 && firstBatchHas(answer.RecordBatches, opts.Offset) {
		found.record = true
		return found, nil
	}
	p, next := kgo.ProcessFetchPartition(opts, answer, &probeDecompressor{memory: g.fetcher.memory}, nil)
	found.next = next
	if found.record = len(p.Records) > 0; found.record {
		found.next = p.Records[0].Offset
	}
	if errors.Is(p.Err, errOverBudget) {
		return found, nil
	}
	return found, p.Err
}

// firstBatchHas reports whether the first Kafka batch shows, by its header alone, that it has a record at an offset.
func firstBatchHas(batches []byte, offset int64) bool {
	var batch kmsg.RecordBatch
	return batch.ReadFrom(batches) == nil && batch.Magic == 2 && batch.NumRecords == batch.LastOffsetDelta+1 &&
		batch.FirstOffset <= offset && offset < batch.FirstOffset+int64(batch.NumRecords)
}

// probeDecompressor refuses the batches of one answer that come after maxProbeBytes of records.
type probeDecompressor struct {
	memory *fetchMemory
	bytes  int
}

// Decompress implements kgo.Decompressor.
func (d *probeDecompressor) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if d.bytes >= maxProbeBytes {
		return nil, errOverBudget
	}
	d.memory.decompressor.Lock()
	defer d.memory.decompressor.Unlock()
	records, err := d.memory.decompressor.decompress(src, codec)
	d.bytes += len(records)
	return records, err
}
