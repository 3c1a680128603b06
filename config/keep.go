package config

import "slices"

// checkKeep checks the settings that belong to keep: last.
func (r *report) checkKeep(path string, route Route) {
	if r.unread[path+".keep"] {
		return
	}
	if route.Keep != KeepLast {
		needsLast := func(name string, set bool) {
			if set {
				r.add(child(path, name), "needs keep: last")
			}
		}
		needsLast("version", len(route.Version) > 0)
		needsLast("delete_when", route.DeleteWhen != "")
		needsLast("soft_delete", route.SoftDelete != "")
		needsLast("absent", route.Absent != AbsentKeep || r.isWritten(path+".absent"))
		return
	}
	if route.UniqueBy == UniqueByLedger {
		r.add(path+".keep", "last cannot be used with unique_by: ledger; it needs a unique index on the key")
	}
	if hasRepeats(route.Version) {
		r.add(path+".version", "names a column twice")
	}
	if slices.Contains(route.Key, route.SoftDelete) || slices.Contains(route.Version, route.SoftDelete) {
		r.add(path+".soft_delete", "must be a column of its own, outside key and version")
	}
}

// checkSameOrder refuses a route that would judge a table's rows otherwise than an earlier one does.
func (r *report) checkSameOrder(path string, route Route, earlier []Route) {
	table := foldTable(route.Table)
	i := slices.IndexFunc(earlier, func(other Route) bool { return foldTable(other.Table) == table })
	if i < 0 || table == "" {
		return
	}
	if name := route.OrderDiffers(earlier[i]); name != "" && !r.unread[child(item("routes", i), name)] {
		r.add(child(path, name), "must be the same as in routes[%d], which loads the same table", i)
	}
}

// OrderDiffers names a setting by which two routes would judge one table's rows differently, or returns "".
func (r Route) OrderDiffers(other Route) (setting string) {
	switch {
	case r.Keep != other.Keep:
		return "keep"
	case !slices.Equal(r.Version, other.Version):
		return "version"
	case r.SoftDelete != other.SoftDelete:
		return "soft_delete"
	}
	return ""
}

// leaveKeepOpen takes back keep's default where the caller chooses it; see Sources.Optional.
func (r *report) leaveKeepOpen(routes []Route) {
	for i := range routes {
		if slices.Contains(r.optional, "routes.keep") && !r.isWritten(item("routes", i)+".keep") {
			routes[i].Keep = ""
		}
	}
}
