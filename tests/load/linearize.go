package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"math"
	random "math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	clients = 4
	// All clients share one key for this long. A call that failed may land at any later time, and too many of those
	// on one key would take the checker for ever.
	keyLife = 2 * time.Second
)

// A read has no value to write. A swap writes only if it finds `expected`.
type request struct {
	key, expected, value string
	swap                 bool
}

type reply struct {
	value            string
	swapped, unknown bool
}

var register = porcupine.Model{
	Partition: byKey,
	Init:      func() any { return "" },
	Step: func(state, input, output any) (bool, any) {
		asked, answer := input.(request), output.(reply)
		switch {
		case asked.value == "":
			return answer.value == state, state
		case asked.swap && asked.expected != state:
			return !answer.swapped, state
		default:
			return !asked.swap || answer.swapped || answer.unknown, asked.value
		}
	},
}

func byKey(history []porcupine.Operation) (parts [][]porcupine.Operation) {
	keys := map[string][]porcupine.Operation{}
	for _, operation := range history {
		key := operation.Input.(request).key
		keys[key] = append(keys[key], operation)
	}
	for _, part := range keys {
		parts = append(parts, part)
	}
	return parts
}

type verdict struct {
	result
	Reads   int                   `json:"reads"`
	Writes  int                   `json:"writes"`
	Swaps   int                   `json:"swaps"`
	Unknown int                   `json:"unknown"`
	History porcupine.CheckResult `json:"history"`
	Planted porcupine.CheckResult `json:"withPlantedStaleRead"`
}

func linearize(ctx context.Context) (outcome verdict) {
	var running sync.WaitGroup
	histories, began := make([][]porcupine.Operation, clients), time.Now()
	for n := range histories {
		running.Go(func() { histories[n] = play(ctx, began) })
	}
	outcome.result = writeAndCheck(ctx)
	running.Wait()
	history := slices.Concat(histories...)
	history = append(history, readEveryKey(history, began)...)
	for _, operation := range history {
		switch asked, answer := operation.Input.(request), operation.Output.(reply); {
		case answer.unknown:
			outcome.Unknown++
		case asked.value == "":
			outcome.Reads++
		case !asked.swap:
			outcome.Writes++
		case answer.swapped:
			outcome.Swaps++
		}
	}
	outcome.History = porcupine.CheckOperationsTimeout(register, history, 5*time.Minute)
	plantStaleRead(history)
	outcome.Planted = porcupine.CheckOperationsTimeout(register, history, 5*time.Minute)
	return outcome
}

// readEveryKey shows a key that went back in an outage which outlasted its life.
func readEveryKey(history []porcupine.Operation, began time.Time) (reads []porcupine.Operation) {
	client := connect()
	for _, part := range byKey(history) {
		asked := request{key: part[0].Input.(request).key}
		call := int64(time.Since(began))
		answer := must(send(client, asked))
		reads = append(reads, porcupine.Operation{Input: asked, Call: call, Output: answer, Return: int64(time.Since(began))})
	}
	return reads
}

// plantStaleRead makes one read return a value that its own client had written and then overwritten.
func plantStaleRead(history []porcupine.Operation) {
	wrote := func(at int) bool {
		asked := history[at].Input.(request)
		return asked.value != "" && !asked.swap && !history[at].Output.(reply).unknown
	}
	for at := 2; at < len(history); at++ {
		first, read := history[at-2].Input.(request), history[at].Input.(request)
		if wrote(at-2) && wrote(at-1) && read.value == "" && read.key == first.key {
			history[at].Output = reply{value: first.value}
			return
		}
	}
}

func play(ctx context.Context, began time.Time) (history []porcupine.Operation) {
	client, seen := connect(), ""
	for ctx.Err() == nil {
		asked := request{key: fmt.Sprint("register/", began.Unix(), "/", int(time.Since(began)/keyLife))}
		if kind := random.IntN(3); kind > 0 {
			asked.value, asked.swap, asked.expected = rand.Text(), kind == 2 && seen != "", seen
		}
		operation := porcupine.Operation{Input: asked, Call: int64(time.Since(began))}
		answer, err := send(client, asked)
		operation.Output, operation.Return = answer, int64(time.Since(began))
		seen = answer.value + asked.value
		if err != nil {
			operation.Output, operation.Return = reply{unknown: true}, math.MaxInt64
			client.Close()
			time.Sleep(keyLife / 4)
			client = connect()
		}
		if err == nil || asked.value != "" {
			history = append(history, operation)
		}
		time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond)
	}
	return history
}

func send(client *clientv3.Client, asked request) (reply, error) {
	call, cancel := context.WithTimeout(context.Background(), attemptTimeout())
	defer cancel()
	switch {
	case asked.value == "":
		found, err := client.Get(call, asked.key)
		if err != nil || len(found.Kvs) == 0 {
			return reply{}, err
		}
		return reply{value: string(found.Kvs[0].Value)}, nil
	case asked.swap:
		same := clientv3.Compare(clientv3.Value(asked.key), "=", asked.expected)
		done, err := client.Txn(call).If(same).Then(clientv3.OpPut(asked.key, asked.value)).Commit()
		return reply{swapped: err == nil && done.Succeeded}, err
	default:
		_, err := client.Put(call, asked.key, asked.value)
		return reply{}, err
	}
}
