package testbed

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/millrace-mq/millrace/handlers/access"
	"github.com/millrace-mq/millrace/openapi/client"
)

// Credentials holds the certificates and the admin token of a test cluster that
// uses TLS and token authentication.
type Credentials struct {
	// CA, Cert and Key are paths of PEM files. The certificate is valid for
	// 127.0.0.1, both as a server and as a client certificate.
	CA, Cert, Key string
	// Tokens is the path of a token file. The file has a single token, with the
	// grant admin:*, and Token is that token's secret.
	Tokens, Token string
	// Pool holds CA's certificate.
	Pool *x509.CertPool

	authority    *x509.Certificate
	authorityKey *ecdsa.PrivateKey
}

// NewCredentials creates a certificate authority, a certificate signed by it and a
// token, and writes their files to dir.
func NewCredentials(ctx context.Context, dir string) (c *Credentials, err error) {
	c = &Credentials{
		CA: filepath.Join(dir, "ca.pem"), Cert: filepath.Join(dir, "cert.pem"), Key: filepath.Join(dir, "key.pem"),
		Tokens: filepath.Join(dir, "tokens.json"), Pool: x509.NewCertPool(),
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "testbed"}, IsCA: true, BasicConstraintsValid: true}
	if c.authority, c.authorityKey, err = c.issueCertificate(template, c.CA); err != nil {
		return nil, err
	}
	c.Pool.AddCert(c.authority)
	var all access.Grant
	if err := errors.Join(c.RenewCertificate(), all.UnmarshalText([]byte("admin:*"))); err != nil {
		return nil, err
	}
	c.Token, err = access.Create(ctx, c.Tokens, access.Token{Name: "testbed", Allow: []access.Grant{all}})
	return c, err
}

// RenewCertificate overwrites the files Cert and Key with a new certificate and key from the
// same certificate authority.
func (c *Credentials) RenewCertificate() error {
	_, key, err := c.issueCertificate(&x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}, c.Cert)
	if err != nil {
		return err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return errors.Join(err, writePEM(c.Key, "PRIVATE KEY", der))
}

// issueCertificate generates a key and writes a certificate for it to path. The certificate is
// signed by c.authority, or is self-signed if there is no authority yet.
func (c *Credentials) issueCertificate(template *x509.Certificate, path string) (*x509.Certificate, *ecdsa.PrivateKey, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	parent, signer := c.authority, c.authorityKey
	if parent == nil {
		parent, signer = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return nil, nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	return certificate, key, errors.Join(err, writePEM(path, "CERTIFICATE", der))
}

func writePEM(path, kind string, der []byte) error {
	return os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
}

// ServeFlags returns the "millrace serve" flags that make a broker use these
// credentials. It returns no flags if c is nil.
func (c *Credentials) ServeFlags() []string {
	if c == nil {
		return nil
	}
	return []string{"--tokens", c.Tokens, "--tls-cert", c.Cert, "--tls-key", c.Key, "--tls-ca", c.CA}
}

// ClientConfig returns the client configuration for brokers that were started with these
// credentials. If c is nil, the configuration has no token and no CA.
func (c *Credentials) ClientConfig(urls ...string) client.Config {
	if c == nil {
		return client.Config{URLs: urls}
	}
	return client.Config{URLs: urls, Token: c.Token, RootCAs: c.Pool}
}

func (c *Credentials) url(addr string) string {
	if c == nil {
		return "http://" + addr
	}
	return "https://" + addr
}
