package mapping

import (
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"oncesink/config"
	"oncesink/internal/decode"
	"oncesink/internal/expr"
	"oncesink/internal/row"
)

// lastRules are what keep: last adds to a Plan.
type lastRules struct {
	skip []config.Change
	// deleteWhen may be nil.
	deleteWhen *expr.Condition
	// reset is set where an absent field gives its column the default again.
	reset     bool
	versioned bool
	debezium  bool
	// parents runs parallel to the columns: the places of the fields that hold a column's field, the innermost first.
	parents [][]int
	// keyRoots are the parts of a record that the key's columns read, and versionRoots those of the key and the version.
	keyRoots, versionRoots []*root
	// kafkaKey is read only for a delete whose value lacks the key. It is not among the layout's roots.
	kafkaKey *root
	// inKafkaKey runs parallel to the key's columns: each as it is filled from kafkaKey, where it otherwise comes from the value.
	inKafkaKey [][]Planned
}

func checkPosition(route config.Route, column row.Column) error {
	if _, filled := route.Columns[column.Name]; filled || column.Key || column.Version {
		return fmt.Errorf("column %q is oncesink's own, so records cannot fill it: remove it from columns, key and version", column.Name)
	}
	return nil
}

// CheckExpressions compiles a route's expressions, which takes no table.
func CheckExpressions(route config.Route) error {
	_, err := compileDeleteWhen(route)
	return err
}

// compileDeleteWhen returns nil where the route has no delete_when.
func compileDeleteWhen(route config.Route) (*expr.Condition, error) {
	if route.DeleteWhen == "" {
		return nil, nil
	}
	return expr.CompileCondition("delete_when", route.DeleteWhen)
}

// planLast adds the position to the plan's columns, and prepares for updates and deletes.
func (p *Plan) planLast(route config.Route, columns []row.Column) error {
	if err := p.checkNoLog(route); err != nil {
		return err
	}
	last := &lastRules{
		skip:     route.Skip,
		reset:    route.Absent == config.AbsentReset,
		debezium: route.Envelope == config.EnvelopeDebezium,
		kafkaKey: &root{node: node{place: p.layout.newPlace()}, kind: RootKey, structured: true},
	}
	var err error
	if last.deleteWhen, err = compileDeleteWhen(route); err != nil {
		return err
	}
	for _, column := range p.Columns {
		last.versioned = last.versioned || column.Version
		last.parents = append(last.parents, p.layout.parentsOf(column.source))
	}
	last.keyRoots = p.rootsOf(func(c Planned) bool { return c.Key })
	last.versionRoots = p.rootsOf(func(c Planned) bool { return c.Key || c.Version })
	for _, column := range p.Columns[:p.KeyColumns] {
		planned, err := p.planInKafkaKey(route, column, &last.kafkaKey.node)
		if err != nil {
			return err
		}
		last.inKafkaKey = append(last.inKafkaKey, planned)
	}

	i := slices.IndexFunc(columns, func(c row.Column) bool { return c.Name == row.PositionColumn })
	if i < 0 || columns[i].Type.OID != pgtype.ByteaOID {
		return errors.New("keep: last needs a column " + row.PositionColumn + " of type bytea")
	}
	position, err := p.planSource(route, columns[i], Source{}, p.layout.newPlace())
	p.Columns, p.last = append(p.Columns, position), last
	return err
}

// checkNoLog refuses a table that is made to show deletes, which keep: last would remove.
func (p *Plan) checkNoLog(route config.Route) error {
	removesRows := !slices.ContainsFunc(p.Columns, func(c Planned) bool { return c.SoftDelete }) &&
		!slices.Contains(route.Skip, config.ChangeDelete)
	for _, c := range p.Columns {
		switch {
		case c.Key && c.source.isOperation():
			return fmt.Errorf("key column %q stores the operation, so the table is a log of changes: "+
				"set keep: first, or set key to the columns that identify a row", c.Name)
		case removesRows && c.source.isField(RootValue, decode.DeletedField):
			return fmt.Errorf("column %q would never be true, since a delete removes its row: "+
				"to keep deleted rows, make it boolean and set soft_delete: %[1]s; otherwise drop the column", c.Name)
		}
	}
	return nil
}

// planInKafkaKey returns the fields of the Kafka key that may stand for a key column's field of the value, the likeliest first.
func (p *Plan) planInKafkaKey(route config.Route, column Planned, kafkaKey *node) ([]Planned, error) {
	path := column.source.Path
	if column.source.Root != RootValue && column.source.Root != RootBefore || len(path) == 0 {
		return nil, nil
	}
	paths := [][]Step{path}
	if len(path) > 1 { // Keys are flat more often than values are.
		paths = append(paths, []Step{FieldStep(column.Name)})
	}
	var choices []Planned
	for _, path := range paths {
		planned, err := p.planSource(route, column.Column, Source{RootKey, path}, p.layout.placeBeneath(kafkaKey, path))
		if err != nil {
			return nil, err
		}
		choices = append(choices, planned)
	}
	return choices, nil
}

// rootsOf returns the parts of a record that some of the columns read.
func (p *Plan) rootsOf(wanted func(Planned) bool) []*root {
	return slices.DeleteFunc(slices.Clone(p.layout.roots), func(r *root) bool {
		return !slices.ContainsFunc(p.Columns, func(c Planned) bool { return wanted(c) && p.layout.root(c.source) == &r.node })
	})
}

// parentsOf returns the places between a source and its root, the innermost first.
func (l *layout) parentsOf(source Source) (places []int) {
	for depth := len(source.Path) - 1; depth > 0; depth-- {
		places = append(places, l.placeOf(Source{source.Root, source.Path[:depth]}))
	}
	if source.Root == RootBefore { // It is a field of the event.
		places = append(places, l.root(source).place)
	}
	return places
}
