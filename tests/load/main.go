// Command load is the tests' and benchmarks' etcd client, built on the official one. It takes etcdctl's ETCDCTL_*
// variables, runs until its input closes or its work is done, and prints what it found as JSON.
//
//	load write         writes keys, then checks that each acknowledged one is there
//	load linearize     the same, beside clients whose history is checked
//	load fill N        writes N values of a megabyte each
//	load hammer N      reads as fast as 32 connections can, N times
//	load fleet CRT KEY stands in for any number of three-member clusters
package main

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"os"
	"strconv"
	"time"
)

// A forgotten one stops by itself.
const lifetime = 4 * time.Hour

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	ctx, stop := context.WithTimeout(context.Background(), lifetime)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	var outcome any
	switch os.Args[1] {
	case "write":
		outcome = writeAndCheck(ctx)
	case "linearize":
		outcome = linearize(ctx)
	case "fill":
		fill(must(strconv.Atoi(os.Args[2])))
	case "hammer":
		outcome = hammer(must(strconv.Atoi(os.Args[2])))
	case "fleet":
		fleet(os.Args[2], os.Args[3])
	}
	must(0, json.NewEncoder(os.Stdout).Encode(outcome))
}
