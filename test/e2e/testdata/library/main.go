// This program is built in a module of its own. Its arguments are brokers, a group, a Postgres URL and a topic pattern.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"regexp"
	"time"

	"oncesink/config"
	"oncesink/consumer"
)

func main() {
	c, err := consumer.New(&config.Config{
		Kafka:    config.Kafka{Brokers: []string{os.Args[1]}, Group: os.Args[2]},
		Postgres: config.Postgres{URL: config.Secret(os.Args[3])},
		Routes:   []config.Route{{TopicPattern: regexp.MustCompile(os.Args[4]), Table: "t"}},
	}, consumer.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	summary, err := c.CatchUp(ctx)
	if err != nil {
		log.Fatal(err)
	}
	r := summary.Routes[0]
	fmt.Println(r.Route, r.Inserted, r.Duplicates, summary.DeadLetters, c.Healthy())
}
