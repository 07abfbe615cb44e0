package main

import (
	"context"
	"fmt"
	"log"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

type result struct {
	Acknowledged int   `json:"acknowledged"`
	Failed       int   `json:"failed"`
	Lost         int   `json:"lost"`
	LongestGapMs int64 `json:"longestGapMs"`
}

// writeAndCheck writes a new key every 10 ms until ctx ends, then reads back every key that was acknowledged.
func writeAndCheck(ctx context.Context) result {
	prefix := fmt.Sprintf("load/%d/", time.Now().UnixNano())
	acknowledged, outcome := write(ctx, prefix)
	outcome.Lost = countLost(prefix, acknowledged)
	return outcome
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
