package testservers

import (
	"bytes"
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"time"
)

// Proxy forwards TCP connections to an upstream, and breaks them on request.
type Proxy struct {
	// Addr is the host and port that clients use.
	Addr string

	listener net.Listener
	work     sync.WaitGroup

	mu       sync.Mutex
	upstream string
	latency  time.Duration
	refusing bool
	flowing  chan struct{} // closed unless stalled
	trap     *trap
	epoch    context.Context // every open connection ends with it
	endEpoch context.CancelFunc
}

// trap cuts the first connection whose client sends the pattern.
type trap struct {
	pattern []byte
	deliver bool
	sprung  chan struct{}
}

// StartProxy starts a proxy to a host and port.
func StartProxy(_ context.Context, upstream string) (*Proxy, error) {
	listener, err := net.Listen("tcp", Addr(0))
	if err != nil {
		return nil, err
	}
	p := &Proxy{Addr: listener.Addr().String(), listener: listener, upstream: upstream, flowing: make(chan struct{})}
	close(p.flowing)
	p.epoch, p.endEpoch = context.WithCancel(context.Background())
	p.work.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.work.Go(func() { p.serve(client) })
		}
	})
	return p, nil
}

// URL returns a URL of the upstream with the proxy's address in its place.
func (p *Proxy) URL(upstreamURL string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.Replace(upstreamURL, p.upstream, p.Addr, 1)
}

// Cut closes every open connection. New ones are served.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.endEpoch()
	p.epoch, p.endEpoch = context.WithCancel(context.Background())
}

// Refuse closes every open connection, and every new one until Resume.
func (p *Proxy) Refuse() {
	p.mu.Lock()
	p.refusing = true
	p.mu.Unlock()
	p.Cut()
}

// Stall holds all bytes, in both directions, until Resume. Connections stay open.
func (p *Proxy) Stall() {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.flowing:
		p.flowing = make(chan struct{})
	default:
	}
}

// Resume ends Stall and Refuse, and disarms CutAfter and CutBefore.
func (p *Proxy) Resume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refusing, p.trap = false, nil
	select {
	case <-p.flowing:
	default:
		close(p.flowing)
	}
}

// SetLatency delays bytes by half the round trip each way, without limiting their rate.
func (p *Proxy) SetLatency(roundTrip time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latency = roundTrip / 2
}

// SetUpstream closes every open connection and sends new ones elsewhere.
func (p *Proxy) SetUpstream(addr string) {
	p.mu.Lock()
	p.upstream = addr
	p.mu.Unlock()
	p.Cut()
}

// CutAfter cuts the next connection whose client sends the pattern, in any
// letter case: the server gets those bytes, and the client never gets the
// answer. The channel closes when that has happened. "commit\x00" matches a
// Postgres COMMIT, and not "read committed".
func (p *Proxy) CutAfter(pattern string) <-chan struct{} { return p.arm(pattern, true) }

// CutBefore is CutAfter, except that the server does not get the pattern's end.
func (p *Proxy) CutBefore(pattern string) <-chan struct{} { return p.arm(pattern, false) }

func (p *Proxy) arm(pattern string, deliver bool) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trap = &trap{pattern: bytes.ToLower([]byte(pattern)), deliver: deliver, sprung: make(chan struct{})}
	return p.trap.sprung
}

// Close closes the port and every connection.
func (p *Proxy) Close() error {
	err := p.listener.Close()
	p.Refuse()
	p.work.Wait()
	return err
}

func (p *Proxy) serve(client net.Conn) {
	defer client.Close()
	p.mu.Lock()
	upstream, refusing, epoch := p.upstream, p.refusing, p.epoch
	p.mu.Unlock()
	if refusing {
		return
	}
	ctx, cancel := context.WithCancel(epoch)
	defer cancel()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", upstream)
	if err != nil {
		return
	}
	defer server.Close()
	p.work.Go(func() {
		p.forward(ctx, server, client, func(window []byte) *trap { return p.spring(window, client) })
		// Half a close lets the server finish what it has been sent.
		_ = server.(*net.TCPConn).CloseWrite()
	})
	p.forward(ctx, client, server, func([]byte) *trap { return nil })
}

// spring closes the client's connection if the bytes hold the armed pattern.
func (p *Proxy) spring(window []byte, client io.Closer) *trap {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.trap
	if t == nil || !bytes.Contains(bytes.ToLower(window), t.pattern) {
		return nil
	}
	p.trap = nil
	_ = client.Close()
	return t
}

// chunk is one read, with the bytes before it in case a pattern spans two reads.
type chunk struct {
	window []byte
	start  int // where the new bytes begin
	read   time.Time
}

const patternSpan = 256

// forward copies one direction until it ends, is cut, or springs a trap.
func (p *Proxy) forward(ctx context.Context, dst io.Writer, src net.Conn, spring func([]byte) *trap) {
	// Closing src also frees the other direction from a blocked write.
	context.AfterFunc(ctx, func() { _ = src.Close() })
	chunks := make(chan chunk, 64)
	p.work.Go(func() { readChunks(ctx, src, chunks) })
	for c := range chunks {
		if !p.hold(ctx, c.read) {
			return
		}
		t := spring(c.window)
		if t == nil || t.deliver {
			if _, err := dst.Write(c.window[c.start:]); err != nil && t == nil {
				return
			}
		}
		if t != nil {
			close(t.sprung)
			return
		}
	}
	p.hold(ctx, time.Now()) // a stalled link does not pass on a close either
}

func readChunks(ctx context.Context, src io.Reader, chunks chan<- chunk) {
	defer close(chunks)
	buf := make([]byte, 64<<10)
	for kept := 0; ; {
		n, err := src.Read(buf[kept:])
		if err != nil {
			return
		}
		window := bytes.Clone(buf[:kept+n])
		select {
		case chunks <- chunk{window, kept, time.Now()}:
		case <-ctx.Done():
			return
		}
		kept = copy(buf, window[max(0, len(window)-patternSpan):])
	}
}

// hold waits out the latency and any stall, and reports whether the connection lives.
func (p *Proxy) hold(ctx context.Context, read time.Time) bool {
	p.mu.Lock()
	flowing, due := p.flowing, read.Add(p.latency)
	p.mu.Unlock()
	if wait := time.Until(due); wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	select {
	case <-flowing:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
