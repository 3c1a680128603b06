package sink

import "slices"

// pluck returns one field of each item.
func pluck[T, F any](items []T, field func(T) F) []F {
	fields := make([]F, len(items))
	for i, item := range items {
		fields[i] = field(item)
	}
	return fields
}

// pick returns the items at the positions.
func pick[T any](items []T, positions []int) []T {
	return pluck(positions, func(position int) T { return items[position] })
}

// allPositions counts from 0 up to, and without, n.
func allPositions(n int) []int {
	positions := make([]int, n)
	for i := range positions {
		positions[i] = i
	}
	return positions
}

// without returns the positions that are not among the sorted others.
func without(positions, others []int) []int {
	return slices.DeleteFunc(slices.Clone(positions), func(position int) bool {
		_, found := slices.BinarySearch(others, position)
		return found
	})
}
