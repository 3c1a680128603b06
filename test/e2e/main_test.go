// Package e2e tests the real binary against real servers.
package e2e

import (
	"testing"

	"oncesink/test/testservers"
)

func TestMain(m *testing.M) { testservers.Main(m) }
