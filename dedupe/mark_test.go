package dedupe

import (
	"testing"

	"oncesink/internal/testservers"
)

func TestOnlyKeysMarkedBeforeAreSeen(t *testing.T) {
	c := openShared(t)
	checkSeenAndNew(t, c, testservers.Name(t))
	checkSeenAndNew(t, c, testservers.Name(t)+` {other} "space"`+"\x00\r\n")
}
