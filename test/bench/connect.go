package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	limiter "golang.org/x/time/rate"

	"oncesink/test/testservers"
	"oncesink/test/workload"
)

const (
	connectName     = "Kafka Connect JDBC"
	debeziumVersion = "3.5.0.Final"
)

// worker is a standalone Kafka Connect. It serves every run, so that its code stays compiled.
type worker struct {
	*process
	url string
}

// connectPeer starts Kafka Connect, warms it up and, unless a tuning is given, finds its best.
func (b *bench) connectPeer(ctx context.Context, given tuning, scale float64) (contender, error) {
	w, err := b.startWorker(ctx)
	if err != nil {
		return contender{}, err
	}
	try := func(tune tuning) (float64, error) {
		ctx, cancel := context.WithTimeout(ctx, runTimeout)
		defer cancel()
		s, err := b.enter(ctx, w.contender(tune), scale)
		log.Printf("%s: %s: %s records/s", connectName, tune, s.show(rate))
		return s[rate], err
	}
	best, how := given, "as given"
	if given == nil {
		best, how = firstGuess, "the best that a sweep found, one setting at a time"
	}
	speed, err := warmUp(func() (float64, error) { return try(best) })
	if err != nil {
		return contender{}, err
	}
	if given == nil {
		best = sweep(best, speed, func(tune tuning) float64 {
			speed, err := try(tune)
			if err != nil { // some settings cannot take duplicates at all
				log.Printf("%s: %s does not work: %.300s", connectName, tune, err)
				return 0
			}
			return speed
		})
	}
	b.conditions = append(b.conditions, fmt.Sprintf("%s is Kafka Connect %s with Debezium's JDBC sink %s, warmed up, with %s (%s). "+
		"It can only upsert, and needs a schema for its records: %s. oncesink reads the same topic. "+
		"Avro and Protobuf, for which Connect needs a third party's converter, were not tried.",
		connectName, testservers.KafkaVersion, debeziumVersion, best, how, connectFormats[best["schema"]].about))
	return w.contender(best), ctx.Err()
}

var connectFormats = map[string]struct {
	format workload.Format
	about  string
}{
	"config": {workload.ConnectPayload, "they are bare JSON with times in milliseconds, and the converter's settings hold the schema"},
	"record": {workload.Connect, "each holds its schema beside its payload"},
}

const workerProperties = `bootstrap.servers=%s
listeners=%s
plugin.discovery=service_load
offset.storage.file.filename=%s
offset.flush.interval.ms=1000
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
`

func (b *bench) startWorker(ctx context.Context) (*worker, error) {
	java, javaErr := testservers.Java.Path(ctx)
	// One class path gives Connect and the connector the same Jackson.
	classpath, jarsErr := testservers.Classpath(ctx, "org.apache.kafka:connect-runtime:"+testservers.KafkaVersion,
		"io.debezium:debezium-connector-jdbc:"+debeziumVersion, testservers.KafkaLogging)
	port, portErr := testservers.FreePort()
	if err := errors.Join(javaErr, jarsErr, portErr); err != nil {
		return nil, err
	}
	w := &worker{url: "http://" + testservers.Addr(port)}
	properties := filepath.Join(b.dir, "worker.properties")
	err := os.WriteFile(properties, fmt.Appendf(nil, workerProperties, b.direct.kafka.Brokers[0], w.url, filepath.Join(b.dir, "offsets")), 0o600)
	if err != nil {
		return nil, err
	}
	log.Print("starting Kafka Connect")
	if w.process, err = startProcess(ctx, nil, slices.Concat([]string{java}, fullJVM, []string{
		"-XX:-UsePerfData", "-Dlog4j2.level=WARN", "-Duser.timezone=UTC", "-Djava.io.tmpdir=" + b.dir, "-cp", classpath,
		"org.apache.kafka.connect.cli.ConnectStandalone", properties,
	})...); err != nil {
		return nil, err
	}
	b.closers.Add(func() error { w.Kill(); return nil })
	return w, follow(ctx, func() (float64, error) {
		if w.call(ctx, http.MethodGet, "/health", nil, nil) == nil {
			return 1, nil
		}
		return 0, testservers.Sleep(ctx, 200*time.Millisecond)
	}, w.process)
}

func (w *worker) contender(tune tuning) contender {
	return contender{name: connectName, format: connectFormats[tune["schema"]].format, run: func(t *trial, ctx context.Context) (_ sample, err error) {
		if err := t.prepare(ctx); err != nil {
			return nil, err
		}
		path := "/connectors/" + t.consumerGroup
		if err := w.call(ctx, http.MethodPut, path+"/config", t.connectorConfig(tune), nil); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, w.call(ctx, http.MethodDelete, path, nil, nil)) }()
		seldom := limiter.Sometimes{Interval: 2 * time.Second}
		return t.timePeer(ctx, w.process, func() (err error) {
			seldom.Do(func() { err = w.failedTask(ctx, path) })
			return err
		})
	}}
}

func (t *trial) connectorConfig(tune tuning) map[string]string {
	config := map[string]string{
		"connector.class":        "io.debezium.connector.jdbc.JdbcSinkConnector",
		"topics":                 t.topics[0],
		"connection.url":         fmt.Sprintf("jdbc:postgresql://%s/postgres?reWriteBatchedInserts=%t", t.postgres.Addr, tune["write"] == "rewrite"),
		"connection.username":    "postgres",
		"connection.password":    "unused",
		"collection.name.format": table,
		"insert.mode":            "upsert",
		"primary.key.mode":       "record_value",
		"primary.key.fields":     t.stream.Shape.Key(),
		"flush.max.retries":      "0",

		"tasks.max":                              tune["tasks"],
		"batch.size":                             tune["batch"],
		"use.reduction.buffer":                   tune["reduce"],
		"dialect.postgres.unnest.insert.enabled": fmt.Sprint(tune["write"] == "unnest"),

		"consumer.override.group.id":                  t.consumerGroup,
		"consumer.override.max.poll.records":          tune["batch"],
		"consumer.override.max.partition.fetch.bytes": "8388608",
	}
	if t.stream.Format == workload.ConnectPayload {
		config["value.converter"] = "org.apache.kafka.connect.json.JsonConverter"
		config["value.converter.schema.content"] = t.stream.Shape.ConnectSchema()
	}
	return config
}

func (w *worker) failedTask(ctx context.Context, connector string) error {
	var status struct {
		Tasks []struct{ State, Trace string }
	}
	err := w.call(ctx, http.MethodGet, connector+"/status", nil, &status)
	for _, task := range status.Tasks {
		if task.State == "FAILED" {
			return errors.New(task.Trace[max(0, strings.LastIndex(task.Trace, "Caused by")):])
		}
	}
	return err
}

// call makes a request to the worker's REST API. answer may be nil.
func (w *worker) call(ctx context.Context, method, path string, config map[string]string, answer any) error {
	var body []byte
	if config != nil {
		body, _ = json.Marshal(config) // strings cannot fail
	}
	request, err := http.NewRequestWithContext(ctx, method, w.url+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil {
		return err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, body)
	}
	if answer == nil {
		return nil
	}
	return json.Unmarshal(body, answer)
}
