// Package dedupe keeps marks in Redis that say which keys a batch shares with
// earlier ones, and locks that let it wait for those still being written.
//
// Every answer is a hint that the caller checks against the table, so Redis may
// be absent, down or wrong without harm. A batch calls [Cache.Mark], writes its
// new rows, calls [Marks.Wait] before it looks up its seen keys, and calls
// [Marks.Release] once its transaction has ended.
package dedupe
