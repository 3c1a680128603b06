package metrics

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"

	"oncesink/config"
)

const (
	readTimeout   = 5 * time.Second
	scrapeTimeout = 10 * time.Second
	// A profile adds its own length to writeTimeout.
	writeTimeout = 30 * time.Second
	idleTimeout  = 2 * time.Minute
	// maxScrapes bounds the scrapes that can pile up behind a wedged member.
	maxScrapes = 16
)

// Probes answer /healthz and /readyz. Anyone who reaches the port reads their
// errors, so those must hold no secret and no payload.
type Probes struct{ Healthy, Ready func() error }

// Serve listens on cfg.Listen, unless that is empty, until stop is called.
func Serve(ctx context.Context, cfg config.HTTP, from prometheus.Gatherer, probes Probes, log *zap.Logger) (stop func(), err error) {
	if cfg.Listen == "" {
		return func() {}, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.Listen)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("http.listen: %s is already in use; give each member on this machine its own port", cfg.Listen)
	} else if err != nil {
		return nil, fmt.Errorf("http.listen: %w", err)
	}

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(from, promhttp.HandlerOpts{Timeout: scrapeTimeout, MaxRequestsInFlight: maxScrapes}))
	mux.Handle("GET /healthz", probe(probes.Healthy))
	mux.Handle("GET /readyz", probe(probes.Ready))
	if cfg.Pprof {
		// pprof.Cmdline is left out: flags may hold passwords.
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	server := &http.Server{
		Handler: mux, ErrorLog: zap.NewStdLog(log),
		ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout,
	}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("metrics and health are no longer served", zap.Error(err))
		}
	}()
	log.Info("serving metrics and health", zap.Stringer("address", listener.Addr()), zap.Bool("pprof", cfg.Pprof))
	return func() {
		_ = server.Close() // a scrape that is cut short loses nothing
		<-stopped
	}, nil
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok") // the prober may have gone
	}
}
