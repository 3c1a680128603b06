package consumer_test

import (
	"context"
	"log"
	"os"
	"os/signal"

	"github.com/prometheus/client_golang/prometheus"

	"oncesink/config"
	"oncesink/consumer"
)

// This loads a topic into a table until the program is interrupted.
func Example() {
	cfg := &config.Config{
		Kafka:    config.Kafka{Brokers: []string{"localhost:9092"}, Group: "orders-sink"},
		Postgres: config.Postgres{URL: "postgres://localhost/shop"},
		Routes:   []config.Route{{Topic: "orders", Table: "orders"}},
	}
	c, err := consumer.New(cfg, consumer.Options{Registerer: prometheus.DefaultRegisterer})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := c.Run(ctx); err != nil {
		log.Print(err)
	}
}
