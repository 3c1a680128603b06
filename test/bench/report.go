package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"oncesink/internal/ui"
)

// report prints the conditions and the results, as JSON or through tables.
func (b *bench) report(out io.Writer, results []*result, tables func(io.Writer, []*result)) error {
	if b.json {
		return ui.JSON(out, struct {
			Conditions []string  `json:"conditions"`
			Results    []*result `json:"results"`
		}{b.conditions, results})
	}
	tables(out, results)
	for _, condition := range b.conditions {
		fmt.Fprintln(out, "-", condition)
	}
	return nil
}

func printLoads(out io.Writer, results []*result) {
	printFigures(out, "Load", results, seconds, rate, limitRate, shareOfLimit, peakMemory,
		sinkCPU, redisCPU, postgresCPU, brokerCPU, fastWrites, plainWrites, lostBets)
	printVerdicts(out, "Load", results)
}

func printFigures(out io.Writer, subject string, results []*result, figures ...figure) {
	rows := [][]string{{subject, "records"}}
	for _, f := range figures {
		rows[0] = append(rows[0], string(f))
	}
	rows[0] = append(rows[0], "spread")
	for _, r := range results {
		row := []string{r.Name, whole(float64(r.Records))}
		for _, f := range figures {
			row = append(row, r.Median.show(f))
		}
		spread := "-"
		if rates := r.sorted(rate); r.Error != "" {
			spread = "FAILED"
		} else if len(rates) > 1 {
			spread = fmt.Sprintf("%.0f%%", 100*(rates[len(rates)-1]-rates[0])/r.Median[rate])
		}
		rows = append(rows, append(row, spread))
	}
	printTable(out, rows, 1)
}

func printVerdicts(out io.Writer, subject string, results []*result) {
	rows := [][]string{{subject, "Target", "Measured", "Result"}}
	for _, r := range results {
		for _, v := range r.Verdicts {
			measured, word := "-", "not measured"
			if v.Measured != nil {
				measured, word = short(*v.Measured), "missed"
			}
			if v.Met {
				word = "met"
			}
			rows = append(rows, []string{r.Name, v.Target, measured, word})
		}
	}
	if len(rows) > 1 {
		printTable(out, rows, 2)
	}
}

func listLoads(out io.Writer) {
	rows := [][]string{{"Group", "Load", "What it is", "Targets"}}
	for _, l := range loads {
		var targets []string
		for _, t := range l.targets {
			targets = append(targets, t.String())
		}
		rows = append(rows, []string{l.group, l.name, l.about, strings.Join(targets, "; ")})
	}
	printTable(out, rows, len(rows[0]))
}

// printTable prints aligned Markdown. The first so many columns are set left, and the rest right.
func printTable(out io.Writer, rows [][]string, left int) {
	widths, rule := make([]int, len(rows[0])), make([]string, len(rows[0]))
	for i := range widths {
		for _, row := range rows {
			widths[i] = max(widths[i], utf8.RuneCountInString(row[i]))
		}
		if rule[i] = strings.Repeat("-", widths[i]); i >= left {
			rule[i] = rule[i][1:] + ":"
		} else {
			widths[i] = -widths[i]
		}
	}
	for _, row := range slices.Insert(rows, 1, rule) {
		for i, text := range row {
			fmt.Fprintf(out, "| %*s ", widths[i], text)
		}
		fmt.Fprintln(out, "|")
	}
	fmt.Fprintln(out)
}

func (s sample) show(f figure) string {
	value, measured := s[f]
	switch {
	case !measured:
		return "-"
	case slices.Contains([]figure{rate, limitRate, peakMemory, fastWrites, plainWrites, lostBets}, f):
		return whole(value)
	default:
		return fmt.Sprintf("%.2f", value)
	}
}

func whole(value float64) string {
	return ui.Count(int64(math.Round(value)))
}

func short(value float64) string {
	if value >= 100 || value == math.Trunc(value) {
		return whole(value)
	}
	return fmt.Sprintf("%.2f", value)
}
