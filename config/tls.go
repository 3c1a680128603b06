package config

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"sync/atomic"
)

// Build returns the client's TLS configuration, or nil when t is nil.
// The client certificate is read for every handshake, so a rotated one is
// used without a restart.
func (t *TLS) Build() (*tls.Config, error) {
	if t == nil {
		return nil, nil
	}
	c := &tls.Config{
		MinVersion:         tls.VersionTLS12,
		ServerName:         t.ServerName,
		InsecureSkipVerify: t.InsecureSkipVerify, //nolint:gosec // off unless the user asks
	}
	if t.CAFile != "" {
		pem, err := os.ReadFile(t.CAFile)
		if err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		}
		c.RootCAs = x509.NewCertPool()
		if !c.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("ca_file: %s holds no PEM certificate", t.CAFile)
		}
	}
	if t.CertFile != "" || t.KeyFile != "" {
		pair := &keyPair{certFile: t.CertFile, keyFile: t.KeyFile}
		if err := pair.read(); err != nil {
			return nil, fmt.Errorf("cert_file and key_file must be a PEM certificate and its unencrypted key: %w", err)
		}
		c.GetClientCertificate = pair.current
	}
	return c, nil
}

// keyPair is a client certificate whose files may be replaced at any time.
type keyPair struct {
	certFile, keyFile string
	lastGood          atomic.Pointer[tls.Certificate]
}

func (p *keyPair) read() error {
	cert, err := tls.LoadX509KeyPair(p.certFile, p.keyFile)
	if err == nil {
		p.lastGood.Store(&cert)
	}
	return err
}

func (p *keyPair) current(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	// Halfway through a rotation the two files do not match; the last good pair serves.
	_ = p.read()
	return p.lastGood.Load(), nil
}
