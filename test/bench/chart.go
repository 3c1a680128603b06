package main

import (
	"cmp"
	"fmt"
	"html"
	"slices"
	"strings"
)

// drawChart returns an SVG with a bar for each result's rate, fastest first.
func drawChart(results []*result) []byte {
	const width, top, step, thickness, barStart, longestBar = 680, 52, 34, 22, 196, 390
	results = slices.SortedFunc(slices.Values(results), func(a, b *result) int { return cmp.Compare(b.Median[rate], a.Median[rate]) })
	title := fmt.Sprintf("Records a second, loading %s records into Postgres", whole(float64(results[0].Records)))
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="Helvetica, Arial, sans-serif" font-size="14" fill="#1f2328">
<title>%[3]s</title>
<rect width="100%%" height="100%%" rx="6" fill="#fff"/>
<text x="16" y="30" font-weight="bold">%[3]s</text>
`, width, top+step*len(results)+8, title)
	for i, r := range results {
		colour := "#6e7781"
		if r.Name == limitName {
			colour = "#d0d7de"
		} else if strings.HasPrefix(r.Name, "oncesink") {
			colour = "#0969da"
		}
		y, length := top+step*i, int(longestBar*r.Median[rate]/results[0].Median[rate])
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, barStart-10, y+16, html.EscapeString(r.Name))
		svg = fmt.Appendf(svg, `<rect x="%d" y="%d" width="%d" height="%d" rx="2" fill="%s"/>`, barStart, y, length, thickness, colour)
		svg = fmt.Appendf(svg, `<text x="%d" y="%d">%s</text>`+"\n", barStart+length+8, y+16, whole(r.Median[rate]))
	}
	return append(svg, "</svg>\n"...)
}
