package cli

import (
	"crypto/tls"
	"net/http"
	"os"
	"time"

	"github.com/millrace-mq/millrace/openapi/client"
)

// maxConnections is how many connections to a broker are kept open between calls.
const maxConnections = 1024

// clientFlags holds the flags of every command that calls a cluster. AfterApply creates
// the client before the command's Run method is called.
type clientFlags struct {
	URL      []string         `default:"http://127.0.0.1:8470" help:"Brokers, tried in turn." placeholder:"URL"`
	Token    string           `help:"A token's secret; best given as a variable."`
	TLSCA    caFile           `name:"tls-ca" placeholder:"FILE" help:"Certificates that vouch for the brokers. Default: the system's."`
	RetryFor positiveDuration `default:"1m" help:"How long to keep trying a cluster that stops answering."`
	JSON     bool             `help:"Print JSON, for scripts."`

	client *client.Client
}

// AfterApply creates the API client. The command-line parser, kong, calls it once the flags are
// set.
func (r *clientFlags) AfterApply() (err error) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = maxConnections, maxConnections
	transport.TLSClientConfig = &tls.Config{RootCAs: r.TLSCA.pool}
	r.client, err = client.New(client.Config{URLs: r.URL, Token: r.Token, RetryFor: time.Duration(r.RetryFor), HTTPClient: &http.Client{Transport: transport}})
	return err
}

// printJSONOrTable prints document as JSON if --json is set. Otherwise it prints the table
// that fill builds.
func (r *clientFlags) printJSONOrTable(document any, fill func(*table)) error {
	if r.JSON {
		return printJSON(os.Stdout, document)
	}
	var t table
	fill(&t)
	return t.print()
}
