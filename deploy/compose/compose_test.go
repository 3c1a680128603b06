//go:build kafka

// Package compose_test checks docker-compose.yml as far as that needs no engine.
package compose_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"oncesink/config"
	"oncesink/test/testservers"
)

func TestMain(m *testing.M) { testservers.Main(m) }

type service struct {
	Environment map[string]string
	Ports       []struct {
		HostIP    string `json:"host_ip"`
		Published string
	}
	Volumes []struct{ Type, Source string }
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// services returns the file as Compose itself reads it, with every profile on.
func services(t *testing.T) map[string]service {
	t.Helper()
	compose, err := testservers.DockerCompose.Path(t.Context())
	must(t, err)
	cmd := exec.CommandContext(t.Context(), compose, "--file", "../../docker-compose.yml", "--profile", "*", "config", "--format", "json")
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	must(t, err)
	var file struct{ Services map[string]service }
	must(t, json.Unmarshal(out, &file))
	return file.Services
}

func TestPortsAreOnLoopbackAndMountedFilesExist(t *testing.T) {
	for name, s := range services(t) {
		for _, port := range s.Ports {
			if port.HostIP != "127.0.0.1" {
				t.Errorf("%s publishes a port on %q", name, port.HostIP)
			}
			if name == "oncesink" && port.Published != "" {
				t.Errorf("a second member could not also publish port %s", port.Published)
			}
		}
		for _, volume := range s.Volumes {
			if _, err := os.Stat(volume.Source); volume.Type == "bind" && err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

func TestTheExampleConfigTableAndRecordsAgree(t *testing.T) {
	all := services(t)
	for name, value := range all["oncesink"].Environment {
		t.Setenv(name, value)
	}
	cfg, err := config.Load("oncesink.yaml")
	must(t, err)
	if advertised := all["kafka"].Environment["KAFKA_ADVERTISED_LISTENERS"]; !strings.Contains(advertised, "://"+cfg.Kafka.Brokers[0]) {
		t.Errorf("Kafka advertises %s, not %s", advertised, cfg.Kafka.Brokers[0])
	}

	table, err := os.ReadFile("orders.sql")
	must(t, err)
	records, err := os.ReadFile("orders.jsonl")
	must(t, err)
	conn, err := pgx.Connect(t.Context(), testservers.Database(t))
	must(t, err)
	defer conn.Close(t.Context())
	_, err = conn.Exec(t.Context(), string(table))
	must(t, err)
	route := cfg.Routes[0]
	inserted, err := conn.Exec(t.Context(), "INSERT INTO "+route.Table+
		" SELECT r.* FROM unnest($1::text[]) AS line, json_populate_record(NULL::"+route.Table+", line::json) AS r"+
		" ON CONFLICT ("+strings.Join(route.Key, ",")+") DO NOTHING", strings.Fields(string(records)))
	must(t, err)
	if inserted.RowsAffected() != 3 {
		t.Errorf("the records hold %d orders, want 3", inserted.RowsAffected())
	}
}
