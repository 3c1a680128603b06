// Package slice has the operations on slices, and on lists of positions in them, that the standard library lacks.
package slice

import "slices"

// Map returns one field of each item.
func Map[T, F any](items []T, field func(T) F) []F {
	fields := make([]F, len(items))
	for i, item := range items {
		fields[i] = field(item)
	}
	return fields
}

// Pick returns the items at the positions.
func Pick[T any](items []T, positions []int) []T {
	return Map(positions, func(position int) T { return items[position] })
}

// Indexes counts from 0 up to, and without, n.
func Indexes(n int) []int {
	positions := make([]int, n)
	for i := range positions {
		positions[i] = i
	}
	return positions
}

// Without returns the positions that are not among the sorted others.
func Without(positions, others []int) []int {
	return slices.DeleteFunc(slices.Clone(positions), func(position int) bool {
		_, found := slices.BinarySearch(others, position)
		return found
	})
}
