package testservers

import (
	"context"
	"fmt"
	"net/http"
	"syscall"
)

// The programs that check what is under deploy/.
var (
	Helm = Program{Name: "helm", Conda: "kubernetes-helm"}
	// Promtool is not in conda-forge's build of Prometheus.
	Promtool         = Program{Name: "promtool", Apt: "prometheus"}
	SystemdAnalyze   = Program{Name: "systemd-analyze", Apt: "systemd"}
	prometheusServer = Program{Name: "prometheus", Apt: "prometheus", Conda: "prometheus"}
)

// Prometheus is a local Prometheus server.
type Prometheus struct {
	*Process
	URL string
}

// StartPrometheus starts a server with the given text as its configuration.
func StartPrometheus(ctx context.Context, config string) (_ *Prometheus, err error) {
	program, err := prometheusServer.Path(ctx)
	if err != nil {
		return nil, err
	}
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	p, err := newProcess("prometheus", nil, syscall.SIGKILL)
	if err != nil {
		return nil, err
	}
	defer closeOnError(&err, p.close)
	if err := p.writeFiles(map[string]string{"prometheus.yml": config}); err != nil {
		return nil, err
	}
	server := &Prometheus{Process: p, URL: "http://" + Addr(port)}
	p.argv = []string{program, "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=" + Addr(port)}
	p.ready = server.ping
	return server, p.Restart(ctx)
}

func (p *Prometheus) ping(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.URL+"/-/ready", nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("prometheus answers %s", response.Status)
	}
	return nil
}

// Close stops the server.
func (p *Prometheus) Close() error { return p.close() }
