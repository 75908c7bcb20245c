package cli

import (
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/cmd/millrace/internal/daemon"
	"github.com/millrace-mq/millrace/handlers"
)

// brokerFlags are the flags that the serve and dev commands have in common.
type brokerFlags struct {
	Listen                string     `default:"127.0.0.1:8470" help:"Host and port to listen on; port 0 picks a free one."`
	Data                  string     `default:"./data" help:"Folder for the logs and the embedded etcd."`
	MinFreeBytes          byteSize   `default:"256MiB" help:"Free disk space below which writes are refused."`
	RewriteBytesPerSecond byteSize   `default:"64MiB" help:"Limit on the rate of compaction and compression; 0 is none."`
	LogFormat             string     `default:"text" enum:"text,json" help:"Form of the log on standard error: text or json."`
	LogLevel              slog.Level `default:"info" help:"Least level logged: debug, info, warn or error."`

	Tokens     string   `group:"Access" placeholder:"FILE" help:"File of the tokens that clients must show; reread on SIGHUP."`
	TLSCert    string   `group:"Access" placeholder:"FILE" help:"Certificate to serve HTTPS with; reread on SIGHUP."`
	TLSKey     string   `group:"Access" placeholder:"FILE" help:"Private key of --tls-cert."`
	TLSCA      caFile   `group:"Access" name:"tls-ca" placeholder:"FILE" help:"Certificates that vouch for other brokers. Default: the system's."`
	NoAuth     bool     `group:"Access" help:"Allow listening beyond loopback without tokens, where anyone who can connect has full access."`
	AllowHost  []string `group:"Access" placeholder:"NAME" help:"Host names answered on loopback without tokens, besides localhost and IP addresses."`
	CORSOrigin []string `group:"Access" placeholder:"ORIGIN" help:"Origins whose pages may call the API."`

	PushAllow []cluster.PushRule `group:"Access" placeholder:"HOST" help:"Hosts, host:port pairs and CIDR ranges to which queues may push. Default: none."`

	DefaultPartitions positiveInt `group:"Topics" default:"1" help:"Partitions of a topic that names no count."`
	DefaultReplicas   positiveInt `group:"Topics" placeholder:"N" help:"Replicas of a topic that names no count. Default: 3 with --etcd or once three brokers have joined, up to 3 under dev, otherwise 1."`
	AutoCreateTopics  bool        `group:"Topics" help:"Create a topic when it is first produced to."`

	MaxRequestBytes   positiveByteSize `group:"Limits" default:"16MiB" help:"Largest request body, after inflating."`
	MaxRecordBytes    positiveByteSize `group:"Limits" default:"1MiB" help:"Largest record of a topic that names no limit."`
	MaxRequestRecords positiveInt      `group:"Limits" default:"100000" help:"Most records in a request."`
	MaxJSONDepth      positiveInt      `group:"Limits" default:"512" help:"Deepest nesting in a value."`
	MaxPartitions     positiveInt      `group:"Limits" default:"1024" help:"Most partitions in a topic."`
	MaxQueues         positiveInt      `group:"Limits" default:"1000" help:"Most queues on a topic."`
	MaxOpenPerQueue   positiveInt      `group:"Limits" default:"1000000" help:"Most records that a queue has read and not finished."`
	MaxOpenPerBroker  positiveInt      `group:"Limits" default:"5000000" help:"The same for all the queues that this broker owns."`
	MaxFetchRecords   positiveInt      `group:"Limits" default:"100000" help:"Highest limit that a fetch may ask for."`
	MaxFetchBytes     positiveByteSize `group:"Limits" default:"64MiB" help:"Highest max_bytes that a fetch may ask for."`
	MaxWait           positiveDuration `group:"Limits" default:"60s" help:"Longest wait or timeout that a request may ask for."`
	MaxInFlightBytes  positiveByteSize `group:"Limits" default:"256MiB" help:"Request bytes in memory at once."`
	MaxConnections    positiveInt      `group:"Limits" default:"16384" help:"Most open connections, if the limit on open files allows as many."`

	LeaseTTL           positiveDuration `group:"Cluster" default:"3s" help:"How long a silent broker counts as alive, in whole seconds."`
	MaxReplicaLag      positiveDuration `group:"Cluster" default:"5s" help:"How long a follower may stay behind and still be in sync."`
	MoveBytesPerSecond byteSize         `group:"Cluster" default:"32MiB" help:"Limit on what moves copy to a broker, and on what they copy from it; 0 is none."`
}

func (f *brokerFlags) daemonConfig() daemon.Config {
	return daemon.Config{
		Listen:         f.Listen,
		Access:         daemon.AccessConfig{NoAuth: f.NoAuth, Tokens: f.Tokens, Cert: f.TLSCert, Key: f.TLSKey, Authorities: f.TLSCA.pool},
		MaxConnections: int(f.MaxConnections),
		Logger:         f.newLogger(),
		Broker: cluster.Config{
			DataDir:               f.Data,
			LeaseTTL:              time.Duration(f.LeaseTTL),
			MaxLag:                time.Duration(f.MaxReplicaLag),
			MoveBytesPerSecond:    int64(f.MoveBytesPerSecond),
			RewriteBytesPerSecond: int64(f.RewriteBytesPerSecond),
			MinFreeBytes:          int64(f.MinFreeBytes),
			DefaultPartitions:     int(f.DefaultPartitions),
			DefaultReplicas:       int(f.DefaultReplicas),
			DefaultMaxRecordBytes: int(f.MaxRecordBytes),
			MaxPartitions:         int(f.MaxPartitions),
			MaxQueues:             int(f.MaxQueues),
			MaxOpenPerQueue:       int64(f.MaxOpenPerQueue),
			MaxOpenPerBroker:      int64(f.MaxOpenPerBroker),
			PushAllow:             f.PushAllow,
		},
		API: handlers.Config{
			AutoCreateTopics: f.AutoCreateTopics,
			AllowHosts:       f.AllowHost,
			CORSOrigins:      f.CORSOrigin,
			Version:          version(),
			Limits: handlers.Limits{
				RequestBytes:      int64(f.MaxRequestBytes),
				RecordsPerRequest: int(f.MaxRequestRecords),
				JSONDepth:         int(f.MaxJSONDepth),
				FetchRecords:      int(f.MaxFetchRecords),
				FetchBytes:        int64(f.MaxFetchBytes),
				Wait:              time.Duration(f.MaxWait),
				InFlightBytes:     int64(f.MaxInFlightBytes),
			},
		},
	}
}

func (f *brokerFlags) newLogger() *slog.Logger {
	options := &slog.HandlerOptions{Level: f.LogLevel}
	if f.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}

// checkBrokerFlags returns an error if --data is empty or if two flags conflict.
func (f *brokerFlags) checkBrokerFlags() error {
	switch {
	case f.Data == "":
		return errors.New("--data must name a folder")
	case f.NoAuth && f.Tokens != "":
		return errors.New("--no-auth and --tokens contradict each other")
	case (f.TLSCert == "") != (f.TLSKey == ""):
		return errors.New("--tls-cert and --tls-key go together")
	case f.MaxInFlightBytes < f.MaxRequestBytes:
		return errors.New("--max-in-flight-bytes must be at least --max-request-bytes")
	case f.DefaultPartitions > f.MaxPartitions:
		return errors.New("--default-partitions must be at most --max-partitions")
	}
	return nil
}
