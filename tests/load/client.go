package main

import (
	"log"
	"os"
	"strings"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

// connect reads the certificate files anew, as a client that follows its Secret does.
func connect() *clientv3.Client {
	config := clientv3.Config{Endpoints: strings.Split(os.Getenv("ETCDCTL_ENDPOINTS"), ","), Logger: zap.NewNop()}
	if ca := os.Getenv("ETCDCTL_CACERT"); ca != "" {
		files := transport.TLSInfo{TrustedCAFile: ca, CertFile: os.Getenv("ETCDCTL_CERT"), KeyFile: os.Getenv("ETCDCTL_KEY")}
		tls, err := files.ClientConfig()
		if err != nil {
			log.Fatal(err)
		}
		config.TLS = tls
	}
	config.Username, config.Password, _ = strings.Cut(os.Getenv("ETCDCTL_USER"), ":")
	client, err := clientv3.New(config)
	if err != nil {
		log.Fatal(err)
	}
	return client
}

func attemptTimeout() time.Duration {
	if timeout, err := time.ParseDuration(os.Getenv("ETCDCTL_COMMAND_TIMEOUT")); err == nil {
		return timeout
	}
	return time.Second
}
