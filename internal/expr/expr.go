// Package expr compiles a route's CEL expressions, and runs them on decoded records.
// An expression sees nothing but its record, so a replay gets the same answer.
package expr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/ext"
	"cel.dev/cel-go/interpreter"

	"oncesink/internal/decode"
)

// maxCost bounds one evaluation in CEL's units, which are about one an operation.
const maxCost = 1_000_000

// environment is made on first use, so that a program with no expression does not pay for it.
var environment = sync.OnceValues(func() (*cel.Env, error) {
	fields := cel.MapType(cel.StringType, cel.DynType)
	return cel.NewEnv(
		cel.Variable("value", cel.DynType),
		cel.Variable("key", cel.DynType),
		cel.Variable("header", fields),
		cel.Variable("kafka", fields),
		cel.Variable("change", fields),
		ext.Strings(),
		cel.OptionalTypes(),
		cel.CrossTypeNumericComparisons(true),
		cel.DefaultUTCTimeZone(true),
		cel.ASTValidators(cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals(), cel.ValidateRegexLiterals(), validator{}),
	)
})

// program is a compiled expression of any type.
type program struct {
	// setting names the expression in messages.
	setting, text string
	compiled      cel.Program
}

// Condition is an expression that is true or false of a record. It is safe for concurrent use.
type Condition struct{ program }

// CompileCondition compiles the text of a setting. Its error gives the line and the column of the first mistake.
func CompileCondition(setting, text string) (*Condition, error) {
	p, err := compile(setting, text, cel.BoolType)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", setting, err)
	}
	return &Condition{p}, nil
}

func compile(setting, text string, want *cel.Type) (program, error) {
	env, err := environment()
	if err != nil {
		return program{}, err
	}
	checked, issues := env.Compile(text)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		message := strings.TrimSuffix(first.Message, " (in container '')")
		return program{}, fmt.Errorf("line %d, column %d: %s", max(first.Location.Line(), 1), max(first.Location.Column(), 0)+1, message)
	}
	if got := checked.OutputType(); got.Kind() != types.DynKind && !want.IsAssignableType(got) {
		return program{}, fmt.Errorf("line 1, column 1: the expression is of type %s, and must be of type %s", got, want)
	}
	compiled, err := env.Program(checked, cel.CostLimit(maxCost), cel.EvalOptions(cel.OptOptimize))
	return program{setting: setting, text: text, compiled: compiled}, err
}

// Holds reports whether the condition is true of the scope's record.
// The error is a *decode.RejectError, or a failure to get a schema from the registry.
func (c *Condition) Holds(ctx context.Context, scope Scope) (bool, error) {
	result, err := c.eval(ctx, scope)
	if err != nil {
		return false, err
	}
	truth, ok := result.(types.Bool)
	if !ok {
		return false, c.reject("the result is of type " + result.Type().TypeName() + ", not true or false")
	}
	return bool(truth), nil
}

func (p *program) eval(ctx context.Context, scope Scope) (ref.Val, error) {
	run := &evaluation{ctx: ctx, Scope: scope}
	result, _, err := p.compiled.Eval(run)
	_, cancelled := errors.AsType[interpreter.EvalCancelledError](err)
	switch {
	case run.outage != nil: // Even where || has hidden it, or the answer would depend on the registry's health.
		return nil, run.outage
	case cancelled || run.work > maxWork:
		return nil, &decode.RejectError{Reason: p.setting + ": the expression takes more work on this record than the limit allows"}
	case err != nil:
		return nil, p.explain(err)
	}
	return result, nil
}

// explain puts a failure in words of its own, since CEL's quote the record's values.
func (p *program) explain(err error) error {
	if rejection, ok := errors.AsType[*decode.RejectError](err); ok {
		return &decode.RejectError{Reason: p.setting + ": " + rejection.Reason}
	}
	message := err.Error()
	name, missing := strings.CutPrefix(message, "no such key: ")
	switch {
	case missing && name != "" && strings.Contains(p.text, name):
		return p.reject(fmt.Sprintf("the record has no field %q", name))
	case missing:
		return p.reject("the record lacks a field")
	case strings.HasPrefix(message, "no such overload"):
		return p.reject("a value is null, or of a type that its operation does not take")
	}
	return p.reject("a value is out of range, or cannot be converted")
}

func (p *program) reject(cause string) error {
	const advice = "; where a field may be absent or null, test it first, as in has(value.a) && value.a != null && value.a > 0"
	return &decode.RejectError{Reason: p.setting + ": " + cause + advice}
}

// validator refuses what CEL's own checks let through, and could never work or never work alike twice.
type validator struct{}

func (validator) Name() string { return "oncesink" }

func (validator) Validate(_ *cel.Env, _ cel.ValidatorConfig, tree *ast.AST, issues *cel.Issues) {
	root := ast.NavigateAST(tree)
	for _, e := range ast.MatchDescendants(root, ast.KindMatcher(ast.SelectKind)) {
		operand := e.AsSelect().Operand()
		names := fixedFields[operand.AsIdent()]
		// A loop's variable may have the same name, but is not known to be a map.
		if names != nil && tree.GetType(operand.ID()).Kind() == types.MapKind && !slices.Contains(names, e.AsSelect().FieldName()) {
			issues.ReportErrorAtID(e.ID(), "%s has only the fields %s", operand.AsIdent(), strings.Join(names, ", "))
		}
	}
	for _, e := range ast.MatchDescendants(root, ast.KindMatcher(ast.ComprehensionKind)) {
		if over := e.AsComprehension().IterRange(); over.Kind() == ast.MapKind {
			issues.ReportErrorAtID(over.ID(), "a map that is written out has no order to loop in: write a list")
		}
	}
}
