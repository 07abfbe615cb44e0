package main

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const connections = 32

func fill(megabytes int) {
	client := connect()
	value := make([]byte, 1_000_000)
	for range megabytes {
		must(rand.Read(value))
		call, cancel := context.WithTimeout(context.Background(), 30*time.Second)
		must(client.Put(call, "big/"+rand.Text(), string(value)))
		cancel()
	}
}

// hammer returns requests a second. Its reads are the cheapest that etcd has, so that a proxy's share shows.
func hammer(requests int) float64 {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	var clients sync.WaitGroup
	began := time.Now()
	for range connections {
		clients.Go(func() {
			client := connect()
			for range requests / connections {
				must(client.Get(ctx, "key", clientv3.WithSerializable()))
			}
		})
	}
	clients.Wait()
	return float64(requests) / time.Since(began).Seconds()
}
