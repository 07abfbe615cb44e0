// Command load writes to etcd through the official client until its input closes, then reads back every key that was
// acknowledged and prints what it found as JSON. It takes etcdctl's ETCDCTL_* variables.
//
// `load fill N` writes N values of a megabyte each.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// A forgotten writer stops by itself.
const lifetime = 30 * time.Minute

type result struct {
	Acknowledged int   `json:"acknowledged"`
	Failed       int   `json:"failed"`
	Lost         int   `json:"lost"`
	LongestGapMs int64 `json:"longestGapMs"`
}

func main() {
	if len(os.Args) == 3 && os.Args[1] == "fill" {
		fill(os.Args[2])
		return
	}
	ctx, stop := context.WithTimeout(context.Background(), lifetime)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	prefix := fmt.Sprintf("load/%d/", time.Now().UnixNano())
	acknowledged, outcome := write(ctx, prefix)
	outcome.Lost = countLost(prefix, acknowledged)
	if err := json.NewEncoder(os.Stdout).Encode(outcome); err != nil {
		log.Fatal(err)
	}
}

func write(ctx context.Context, prefix string) (acknowledged []string, outcome result) {
	client := connect()
	var last time.Time
	for n := 0; ctx.Err() == nil; n++ {
		key := fmt.Sprint(prefix, n)
		call, cancel := context.WithTimeout(context.Background(), attemptTimeout())
		_, err := client.Put(call, key, key)
		cancel()
		if err != nil {
			// A connection to a silent member would otherwise be kept until keepalive gives up.
			outcome.Failed++
			client.Close()
			client = connect()
		} else {
			if last.IsZero() {
				fmt.Println("writing")
			} else {
				outcome.LongestGapMs = max(outcome.LongestGapMs, time.Since(last).Milliseconds())
			}
			last = time.Now()
			acknowledged = append(acknowledged, key)
		}
		time.Sleep(10 * time.Millisecond)
	}
	client.Close()
	outcome.LongestGapMs = max(outcome.LongestGapMs, time.Since(last).Milliseconds())
	outcome.Acknowledged = len(acknowledged)
	return acknowledged, outcome
}

func countLost(prefix string, acknowledged []string) int {
	stored := map[string]string{}
	for _, pair := range readAll(prefix).Kvs {
		stored[string(pair.Key)] = string(pair.Value)
	}
	lost := 0
	for _, key := range acknowledged {
		if stored[key] != key {
			lost++
		}
	}
	return lost
}

func readAll(prefix string) *clientv3.GetResponse {
	for attempt := 1; ; attempt++ {
		client := connect()
		call, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		reply, err := client.Get(call, prefix, clientv3.WithPrefix())
		cancel()
		client.Close()
		if err == nil {
			return reply
		}
		if attempt == 20 {
			log.Fatal("reading back: ", err)
		}
	}
}
