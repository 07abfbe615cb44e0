package main

import (
	"context"
	"crypto/rand"
	"log"
	"strconv"
	"time"
)

func fill(megabytes string) {
	count, err := strconv.Atoi(megabytes)
	if err != nil {
		log.Fatal(err)
	}
	client := connect()
	value := make([]byte, 1_000_000)
	for range count {
		_, _ = rand.Read(value)
		call, cancel := context.WithTimeout(context.Background(), 30*time.Second)
		_, err := client.Put(call, "big/"+rand.Text(), string(value))
		cancel()
		if err != nil {
			log.Fatal(err)
		}
	}
}
