//go:build kafka

package deploy_test

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"oncesink/config"
	"oncesink/test/testservers"
)

const (
	chart         = "helm/oncesink"
	minimalValues = chart + "/ci/minimal-values.yaml"
	fullValues    = chart + "/ci/full-values.yaml"
)

// manifest has the fields that the tests read, of every kind.
type manifest struct {
	Kind string
	Data map[string]string
	Spec struct {
		Replicas        *int
		PublishNotReady bool `yaml:"publishNotReadyAddresses"`
		Triggers        []struct{ Metadata map[string]string }
		Template        struct {
			Metadata struct{ Annotations map[string]string }
			Spec     struct {
				Containers []struct {
					Ports []struct {
						Port int `yaml:"containerPort"`
					}
				}
			}
		}
	}
}

// render returns the chart's manifests by kind.
func render(t *testing.T, values string, args ...string) map[string]manifest {
	t.Helper()
	text := run(t, testservers.Helm, append([]string{"template", "orders", chart, "--values", values}, args...)...)
	manifests := map[string]manifest{}
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var m manifest
		err := decoder.Decode(&m)
		if errors.Is(err, io.EOF) {
			return manifests
		}
		must(t, err)
		manifests[m.Kind] = m
	}
}

func TestTheChartLintsAndRendersAConfigThatParses(t *testing.T) {
	t.Setenv("DATABASE_URL", "postgres://postgres/shop")
	for values, kinds := range map[string]string{
		minimalValues: "ConfigMap Deployment PodDisruptionBudget Service",
		fullValues:    "ConfigMap Deployment PodDisruptionBudget ScaledObject Secret Service ServiceMonitor",
	} {
		run(t, testservers.Helm, "lint", "--strict", chart, "--values", values)
		manifests := render(t, values)
		if got := strings.Join(slices.Sorted(maps.Keys(manifests)), " "); got != kinds {
			t.Fatalf("%s renders %s, want %s", values, got, kinds)
		}
		cfg, err := config.Parse([]byte(manifests["ConfigMap"].Data["oncesink.yaml"]))
		must(t, err)
		if port := manifests["Deployment"].Spec.Template.Spec.Containers[0].Ports[0].Port; cfg.HTTP.Listen != fmt.Sprintf(":%d", port) {
			t.Errorf("%s: the probes ask port %d, and oncesink listens on %q", values, port, cfg.HTTP.Listen)
		}
		if !manifests["Service"].Spec.PublishNotReady {
			t.Errorf("%s: an outage would hide the members from the scraper", values)
		}
	}
}

func TestKEDAScalesOnTheConfiguredGroupAndOwnsTheReplicaCount(t *testing.T) {
	manifests := render(t, fullValues)
	trigger := manifests["ScaledObject"].Spec.Triggers[0].Metadata
	if trigger["bootstrapServers"] != "kafka-0:9092,kafka-1:9092" || trigger["consumerGroup"] != "orders-sink" || trigger["lagThreshold"] != "2000000" {
		t.Errorf("the trigger is %v", trigger)
	}
	if manifests["Deployment"].Spec.Replicas != nil {
		t.Error("each upgrade would reset the number of members")
	}
}

func TestChangedSettingsReplaceThePods(t *testing.T) {
	annotations := func(args ...string) map[string]string {
		return render(t, fullValues, args...)["Deployment"].Spec.Template.Metadata.Annotations
	}
	before := annotations()
	for _, change := range []string{"config.log.level=warn", "secrets.values.DATABASE_URL=other"} {
		if maps.Equal(before, annotations("--set", change)) {
			t.Errorf("%s leaves the pods as they are", change)
		}
	}
}

func TestValuesThatCannotWorkAreRefusedByName(t *testing.T) {
	for change, want := range map[string]string{
		"image.repository=":           "image.repository is required",
		"config.kafka.group=${GROUP}": "keda.metadata.consumerGroup is required",
		"secrets.values.PIN=1234":     "secrets.values.PIN must be quoted",
	} {
		_, stderr, err := try(t, testservers.Helm, "template", chart, "--values", fullValues, "--set", change)
		if err == nil || !strings.Contains(stderr, want) {
			t.Errorf("%s: got %v %s, want %q", change, err, stderr, want)
		}
	}
}
