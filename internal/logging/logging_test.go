package logging

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"go.uber.org/zap"

	"oncesink/config"
)

func TestAPipeGetsJSONAtTheChosenLevelWithNoStackTrace(t *testing.T) {
	var out strings.Builder
	log := To(&out, config.Log{Level: "warn", Format: "auto"})
	log.Info("hidden")
	log.Error("failed", zap.Error(errors.New("cause")))
	var line map[string]string
	if err := json.Unmarshal([]byte(out.String()), &line); err != nil || len(line) != 4 || line["error"] != "cause" {
		t.Errorf("%s: %v", &out, err)
	}
}

func TestTextIsOneLineThatCannotDriveATerminal(t *testing.T) {
	const hostile = "é\x1b[2J\n\u009b\u202e"
	var out strings.Builder
	To(&out, config.Log{Format: "text"}).With(zap.String("a", hostile)).Info(hostile, zap.String("b", hostile))
	line := strings.TrimSuffix(out.String(), "\n")
	if strings.ContainsAny(line, "\x1b\n\u009b\u202e") || !strings.Contains(line, `INFO  é\x1b[2J\n\u009b\u202e`) {
		t.Errorf("%q", line)
	}
}
