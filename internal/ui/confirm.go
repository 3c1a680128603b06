package ui

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"oncesink/internal/logging"
)

// ErrNoTerminal means that there is nobody to ask.
var ErrNoTerminal = errors.New("standard input is not a terminal")

// Confirm asks a question on prompt, and reports whether the answer was yes.
// Input that is not a terminal is never taken for consent.
func Confirm(ctx context.Context, in io.Reader, prompt io.Writer, question string) (bool, error) {
	if file, ok := in.(*os.File); !ok || !logging.IsTerminal(file) {
		return false, ErrNoTerminal
	}
	if _, err := fmt.Fprintf(prompt, "%s [y/N] ", logging.Escape(question)); err != nil {
		return false, err
	}
	// A read from a terminal cannot be cancelled; an abandoned one ends with the process.
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(in).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes", nil
	case <-ctx.Done():
		_, err := fmt.Fprintln(prompt)
		return false, err
	}
}
