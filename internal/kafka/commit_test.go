package kafka

import (
	"strings"
	"testing"

	"oncesink/internal/position"
)

const sampleMetadata = "oncesink/1 01000000000000000000000000000000 A 20 50"

func TestCommitMetadataTellsOursFromOthers(t *testing.T) {
	thisTopic, originA := [16]byte{1}, position.Origin{ID: "A", Offset: 20}
	at := position.Position{Offset: 50, Epoch: 3}
	if got := CommitMetadata(thisTopic, position.Checkpoint{Origin: originA, Position: at}); got != sampleMetadata {
		t.Errorf("metadata is %q", got)
	}
	if got := parseCommit(at, sampleMetadata); got != (Commit{Position: at, Ours: true, Origin: originA, TopicID: thisTopic}) {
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
		if got := parseCommit(at, metadata); got != (Commit{Position: at}) {
			t.Errorf("%q parsed as %+v", metadata, got)
		}
	}
}

func FuzzCommitMetadata(f *testing.F) {
	f.Add(sampleMetadata, int64(50))
	f.Add("oncesink/1 ff A 1 1", int64(1))
	f.Fuzz(func(t *testing.T, metadata string, offset int64) {
		at := position.Position{Offset: offset}
		c := parseCommit(at, metadata)
		if !c.Ours {
			if c != (Commit{Position: at}) {
				t.Fatalf("a commit that is not ours carries %+v", c)
			}
			return
		}
		if CommitMetadata(c.TopicID, position.Checkpoint{Origin: c.Origin, Position: at}) != metadata {
			t.Fatalf("%q parsed as %+v", metadata, c)
		}
		if parseCommit(position.Position{Offset: offset + 1}, metadata).Ours {
			t.Fatalf("%q is ours at two offsets", metadata)
		}
	})
}
