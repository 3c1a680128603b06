package consumer

import (
	"strings"
	"testing"

	"oncesink/sink"
)

const sampleMetadata = "oncesink/1 01000000000000000000000000000000 A 20 50"

func TestCommitMetadataTellsOursFromOthers(t *testing.T) {
	position := sink.Position{Offset: 50, Epoch: 3}
	if got := formatMetadata(thisTopic, sink.Checkpoint{Origin: originA, Position: position}); got != sampleMetadata {
		t.Errorf("metadata is %q", got)
	}
	if got := parseCommit(position, sampleMetadata); got != ourCommit(originA, 50) {
		t.Errorf("parsed as %+v", got)
	}
	for _, metadata := range []string{
		"", "kgo-0c2f4e", sampleMetadata + " and more",
		strings.Replace(sampleMetadata, " 50", " 70", 1), // the offset was moved, and the metadata copied
		strings.Replace(sampleMetadata, "/1", "/2", 1),
		strings.Replace(sampleMetadata, " 20", " -2", 1),
		strings.Replace(sampleMetadata, " A", " A\x00", 1),
		strings.Replace(sampleMetadata, " 01", " ", 1),
	} {
		if got := parseCommit(position, metadata); got != foreignCommit(50) {
			t.Errorf("%q parsed as %+v", metadata, got)
		}
	}
}

func FuzzCommitMetadata(f *testing.F) {
	f.Add(sampleMetadata, int64(50))
	f.Add("oncesink/1 ff A 1 1", int64(1))
	f.Fuzz(func(t *testing.T, metadata string, offset int64) {
		position := sink.Position{Offset: offset}
		c := parseCommit(position, metadata)
		if !c.ours {
			if c != (commit{Position: position}) {
				t.Fatalf("a commit that is not ours carries %+v", c)
			}
			return
		}
		if formatMetadata(c.topicID, sink.Checkpoint{Origin: c.origin, Position: position}) != metadata {
			t.Fatalf("%q parsed as %+v", metadata, c)
		}
		if parseCommit(sink.Position{Offset: offset + 1}, metadata).ours {
			t.Fatalf("%q is ours at two offsets", metadata)
		}
	})
}
