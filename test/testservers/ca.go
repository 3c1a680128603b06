package testservers

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// ClientName is the common name in a CA's client certificate.
const ClientName = "oncesink"

// CA is a throwaway certificate authority.
type CA struct {
	// File is the authority's certificate, in PEM.
	File string
	// Server is valid for localhost and 127.0.0.1, and as a client, which
	// servers are to each other.
	Server KeyPair
	// Client is issued to ClientName.
	Client KeyPair

	root KeyPair
}

// KeyPair is a certificate and its PKCS #8 key, as PEM files.
type KeyPair struct {
	CertFile, KeyFile string

	certPEM, keyPEM string
	parsed          tls.Certificate
}

// NewCA makes an authority and its two certificates, with their files in dir.
// The server certificate is also valid for serverNames.
func NewCA(dir string, serverNames ...string) (*CA, error) {
	root, err := issue(dir, nil, x509.Certificate{
		Subject: pkix.Name{CommonName: "authority"},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	if err != nil {
		return nil, err
	}
	server, serverErr := issue(dir, &root.parsed, x509.Certificate{
		Subject:  pkix.Name{CommonName: "localhost"},
		DNSNames: append([]string{"localhost"}, serverNames...), IPAddresses: []net.IP{net.ParseIP(loopback)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	})
	client, clientErr := issue(dir, &root.parsed, x509.Certificate{
		Subject:     pkix.Name{CommonName: ClientName},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	return &CA{File: root.CertFile, Server: server, Client: client, root: root}, errors.Join(serverErr, clientErr)
}

// issue signs a certificate for a new key; with no issuer, it signs itself.
func issue(dir string, issuer *tls.Certificate, cert x509.Certificate) (KeyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return KeyPair{}, err
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: &cert, PrivateKey: key}
	}
	cert.NotBefore, cert.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(7*24*time.Hour)
	certDER, certErr := x509.CreateCertificate(rand.Reader, &cert, issuer.Leaf, key.Public(), issuer.PrivateKey)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(certErr, keyErr); err != nil {
		return KeyPair{}, err
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	base := filepath.Join(dir, cert.Subject.CommonName)
	pair := KeyPair{CertFile: base + ".crt", KeyFile: base + ".key", certPEM: string(certPEM), keyPEM: string(keyPEM)}
	pair.parsed, err = tls.X509KeyPair(certPEM, keyPEM)
	return pair, errors.Join(err, os.WriteFile(pair.CertFile, certPEM, 0o600), os.WriteFile(pair.KeyFile, keyPEM, 0o600))
}

// ServerConfig presents the server certificate, and verifies a client's if it sends one.
func (ca *CA) ServerConfig() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{ca.Server.parsed}, ClientCAs: ca.pool(), ClientAuth: tls.VerifyClientCertIfGiven}
}

// ClientConfig trusts this authority alone, and presents the client certificate.
func (ca *CA) ClientConfig() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{ca.Client.parsed}, RootCAs: ca.pool()}
}

func (ca *CA) pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(ca.root.parsed.Leaf)
	return pool
}
