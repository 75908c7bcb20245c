package cli

import (
	"crypto/x509"
	"fmt"
	"os"
)

// caFile is a flag value that names a PEM file of trusted CA certificates. The
// file is read when the flag is parsed.
type caFile struct {
	pool *x509.CertPool // nil means the system's CA certificates
}

func (a *caFile) UnmarshalText(path []byte) error {
	if len(path) == 0 {
		return nil
	}
	text, err := os.ReadFile(string(path))
	if err != nil {
		return err
	}
	if a.pool = x509.NewCertPool(); !a.pool.AppendCertsFromPEM(text) {
		return fmt.Errorf("%s holds no certificate in PEM form", path)
	}
	return nil
}
