package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"oncesink/test/testservers"
)

// The self-test's build takes Redis's word that a key is stored.
const (
	flawedFile = "sink/fast.go"
	soundCode  = "ins.stored.allStored(ctx, conn, b.rows(seen))"
	flawedCode = "true, error(nil)"
)

// flawedOverlay writes the flawed file into dir, and returns the flag that makes go build use it.
func flawedOverlay(dir string) (string, error) {
	checkout, err := testservers.Checkout()
	if err != nil {
		return "", fmt.Errorf("find the checkout: %w", err)
	}
	original := filepath.Join(checkout, flawedFile)
	source, err := os.ReadFile(original)
	if err != nil {
		return "", err
	}
	if strings.Count(string(source), soundCode) != 1 {
		return "", fmt.Errorf("%s must hold %q once: bring test/chaos/selftest.go up to date", flawedFile, soundCode)
	}
	flawed, overlay := filepath.Join(dir, "flawed.go.txt"), filepath.Join(dir, "overlay.json")
	if err := os.WriteFile(flawed, []byte(strings.Replace(string(source), soundCode, flawedCode, 1)), 0o600); err != nil {
		return "", err
	}
	replacements, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{original: flawed}})
	if err != nil {
		return "", err
	}
	return "-overlay=" + overlay, os.WriteFile(overlay, replacements, 0o600)
}
