package ui

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"oncesink/internal/logging"
)

const (
	redrawEvery = 200 * time.Millisecond
	lineEvery   = 5 * time.Second
	barWidth    = 24
	eraseLine   = "\r\x1b[K"
)

// Progress shows how far long work has come: a bar on a terminal, and a plain
// line every few seconds elsewhere. Short work shows nothing. It is safe for
// concurrent use.
type Progress struct {
	out      io.Writer
	terminal bool

	mu          sync.Mutex
	timer       *time.Timer // nil unless work is under way
	label       string
	done, total int64
	began       time.Time
	drawn       bool
}

// NewProgress returns a display on out, which is standard error.
func NewProgress(out io.Writer) *Progress {
	return &Progress{out: out, terminal: logging.IsTerminal(out) && os.Getenv("TERM") != "dumb"}
}

// Start begins work of the given size.
func (p *Progress) Start(label string, total int64) {
	p.Stop()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.label, p.done, p.total, p.began = logging.Escape(label), 0, total, time.Now()
	p.timer = time.AfterFunc(p.interval(), p.show)
}

// Add counts work that is done.
func (p *Progress) Add(n int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done += n
}

// Stop ends the work and takes the bar away.
func (p *Progress) Stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer != nil {
		p.timer.Stop()
		p.timer = nil
	}
	p.erase()
}

// Write prints whole lines, such as a log's, above the bar.
func (p *Progress) Write(lines []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.erase()
	return p.out.Write(lines)
}

func (p *Progress) erase() {
	if p.drawn {
		_, _ = io.WriteString(p.out, eraseLine)
		p.drawn = false
	}
}

func (p *Progress) interval() time.Duration {
	if p.terminal {
		return redrawEvery
	}
	return lineEvery
}

func (p *Progress) show() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer == nil {
		return
	}
	p.timer.Reset(p.interval())
	share := min(float64(p.done)/float64(max(p.total, 1)), 1)
	figures := fmt.Sprintf("%d%%  %s of %s", int(100*share), Count(p.done), Count(p.total))
	if rate := float64(p.done) / time.Since(p.began).Seconds(); rate > 0 {
		left := time.Duration(max(float64(p.total-p.done)/rate, 1)) * time.Second
		figures += fmt.Sprintf("  %s/s  %s left", Count(int64(rate+0.5)), strings.Replace(Duration(left), ".0s", "s", 1))
	}
	if !p.terminal {
		_, _ = fmt.Fprintf(p.out, "%s: %s\n", p.label, figures)
		return
	}
	// A line that wraps could not be erased.
	columns := cmp.Or(Width(p.out), 80)
	width := min(max(columns-len(p.label)-len(figures)-4, 0), barWidth)
	filled := int(share * float64(width))
	line := fmt.Sprintf("%s %s%s %s", p.label, strings.Repeat("█", filled), strings.Repeat("░", width-filled), figures)
	_, _ = io.WriteString(p.out, eraseLine+Shorten(line, columns-1))
	p.drawn = true
}
