package harness

import (
	"runtime"
	"runtime/debug"
	"slices"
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
	peak, err := p.child.PeakMemory()
	if err != nil {
		p.t.Fatal(err)
	}
	return int(peak >> 20)
}
