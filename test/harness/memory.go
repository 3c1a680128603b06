package harness

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
)

// MeasuresMemory reports whether PeakMiB can be used: on Linux, and without the
// race detector, which multiplies memory.
func MeasuresMemory() bool {
	info, ok := debug.ReadBuildInfo()
	return runtime.GOOS == "linux" && ok && !slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// PeakMiB returns the most memory that the running process has held.
func (p *Process) PeakMiB() int {
	p.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	var kiB int
	if err == nil {
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		_, err = fmt.Sscan(rest, &kiB)
	}
	if err != nil {
		p.t.Fatal(err)
	}
	return kiB >> 10
}
