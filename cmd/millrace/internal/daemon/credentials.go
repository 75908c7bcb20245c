package daemon

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"github.com/millrace-mq/millrace/handlers/access"
)

// AccessConfig holds a broker's token and TLS settings. Every field is optional.
type AccessConfig struct {
	// NoAuth allows the broker to listen on an address other than loopback even though it has no
	// token file.
	NoAuth bool
	Tokens string
	// Cert and Key are the paths of PEM files. Setting them turns TLS on.
	Cert, Key string
	// Authorities are the CA certificates used to verify other brokers. If it is
	// nil, the system's CA certificates are used.
	Authorities *x509.CertPool
}

// credentials holds the tokens and the certificate that were last loaded successfully
// from the files named in AccessConfig.
type credentials struct {
	AccessConfig
	logger      *slog.Logger
	keyring     *access.Keyring // nil if the broker has no token file
	certificate atomic.Pointer[tls.Certificate]
}

// loadCredentialsAndReloadOnSIGHUP loads the token file and the certificate. Until ctx ends, it
// reloads them whenever the process receives SIGHUP.
func loadCredentialsAndReloadOnSIGHUP(ctx context.Context, a AccessConfig, logger *slog.Logger) (_ *credentials, err error) {
	c := &credentials{AccessConfig: a, logger: logger}
	if a.Tokens == "" && a.Cert == "" {
		return c, nil
	}
	hangUps := make(chan os.Signal, 1)
	// The handler is never removed, because SIGHUP would then kill a broker that is
	// in the middle of a graceful shutdown.
	signal.Notify(hangUps, syscall.SIGHUP)
	if a.Tokens != "" {
		if c.keyring, err = access.Open(a.Tokens); err != nil {
			return nil, fmt.Errorf(`--tokens takes a file that "millrace token create" has made: %w`, err)
		}
	}
	if a.Cert != "" {
		if err := c.loadCertificate(); err != nil {
			return nil, err
		}
	}
	go func() {
		for {
			select {
			case <-hangUps:
				c.reload()
			case <-ctx.Done():
				return
			}
		}
	}()
	return c, nil
}

func (c *credentials) loadCertificate() error {
	pair, err := tls.LoadX509KeyPair(c.Cert, c.Key)
	if err != nil {
		return fmt.Errorf("--tls-cert %s with --tls-key %s: %w", c.Cert, c.Key, err)
	}
	c.certificate.Store(&pair)
	return nil
}

func (c *credentials) reload() {
	if c.Tokens != "" {
		if count, err := c.keyring.Reload(); err != nil {
			c.logger.Error("keeping the old tokens", "error", err)
		} else {
			c.logger.Info("reread the tokens", "count", count)
		}
	}
	if c.Cert != "" {
		if err := c.loadCertificate(); err != nil {
			c.logger.Error("keeping the old certificate", "error", err)
		} else {
			c.logger.Info("reread the certificate", "expires", c.certificate.Load().Leaf.NotAfter)
		}
	}
}

// serverTLS returns a TLS configuration that serves the most recently loaded
// certificate, or nil if no certificate is configured.
func (c *credentials) serverTLS() *tls.Config {
	if c.Cert == "" {
		return nil
	}
	return &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.certificate.Load(), nil }}
}

// verifyOwnCertificate verifies this broker's certificate against its advertised URL and
// c.Authorities. An error means that another broker with the same CA certificates
// would reject the certificate. Without TLS, there is nothing to verify.
func (c *credentials) verifyOwnCertificate(advertise string) error {
	u, err := url.Parse(advertise)
	if err != nil || c.Cert == "" {
		return err
	}
	pair := c.certificate.Load()
	options := x509.VerifyOptions{DNSName: u.Hostname(), Roots: c.Authorities, Intermediates: x509.NewCertPool()}
	for _, der := range pair.Certificate[1:] {
		intermediate, err := x509.ParseCertificate(der)
		if err != nil {
			return err
		}
		options.Intermediates.AddCert(intermediate)
	}
	_, err = pair.Leaf.Verify(options)
	return err
}
