package harness

import (
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
)

// PeakMiB returns the most memory that the running process has held. That is
// known only on Linux, and without the race detector, which multiplies it.
func (p *Process) PeakMiB() (peak int, known bool) {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return 0, false
	}
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kiB int
	_, err := fmt.Sscan(rest, &kiB)
	return kiB >> 10, err == nil
}
