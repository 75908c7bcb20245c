package cli

import (
	"crypto/x509"
	"fmt"
	"os"
)

// authorities is a flag that names a file of certificates to trust.
type authorities struct {
	pool *x509.CertPool // nil stands for the system's
}

func (a *authorities) UnmarshalText(path []byte) error {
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
