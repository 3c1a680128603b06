package decode

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"oncesink/config"

	// A registry lets schemas import these without a reference.
	_ "google.golang.org/genproto/googleapis/type/calendarperiod"
	_ "google.golang.org/genproto/googleapis/type/color"
	_ "google.golang.org/genproto/googleapis/type/date"
	_ "google.golang.org/genproto/googleapis/type/datetime"
	_ "google.golang.org/genproto/googleapis/type/dayofweek"
	_ "google.golang.org/genproto/googleapis/type/decimal"
	_ "google.golang.org/genproto/googleapis/type/expr"
	_ "google.golang.org/genproto/googleapis/type/fraction"
	_ "google.golang.org/genproto/googleapis/type/interval"
	_ "google.golang.org/genproto/googleapis/type/latlng"
	_ "google.golang.org/genproto/googleapis/type/localized_text"
	_ "google.golang.org/genproto/googleapis/type/money"
	_ "google.golang.org/genproto/googleapis/type/month"
	_ "google.golang.org/genproto/googleapis/type/phone_number"
	_ "google.golang.org/genproto/googleapis/type/postaladdress"
	_ "google.golang.org/genproto/googleapis/type/quaternion"
	_ "google.golang.org/genproto/googleapis/type/timeofday"
)

//go:embed confluent
var confluentFiles embed.FS

// compileFiles links the named files. Google's own files are always the built-in
// ones, as two copies of one would clash; Confluent's are a fallback.
func compileFiles(ctx context.Context, own protocompile.ResolverFunc, names ...string) ([]protoreflect.FileDescriptor, error) {
	compiler := protocompile.Compiler{Resolver: protocompile.ResolverFunc(func(path string) (protocompile.SearchResult, error) {
		if file, err := protoregistry.GlobalFiles.FindFileByPath(path); err == nil && strings.HasPrefix(path, "google/") {
			return protocompile.SearchResult{Desc: file}, nil
		}
		result, err := own(path)
		if err != nil {
			if text, missing := confluentFiles.ReadFile(path); missing == nil {
				return protocompile.SearchResult{Source: bytes.NewReader(text)}, nil
			}
		}
		return result, err
	})}
	compiler.Resolver = protocompile.WithStandardImports(compiler.Resolver)
	linked, err := compiler.Compile(ctx, names...)
	if err != nil {
		return nil, fmt.Errorf("not a valid Protobuf schema: %w", err)
	}
	files := make([]protoreflect.FileDescriptor, len(linked))
	for i, file := range linked {
		files[i] = file
	}
	return files, nil
}

func errNoImport(path string) error { return fmt.Errorf("import %q: %w", path, fs.ErrNotExist) }

// compileProtobuf compiles the last source, which may import those before it.
func compileProtobuf(ctx context.Context, sources []source) (*schema, error) {
	parsed := map[string]parser.Result{}
	spelledEntries := map[protoreflect.FullName]bool{}
	// Where two versions of a file are referenced, the one nearest the root wins.
	for _, s := range sources {
		handler := reporter.NewHandler(nil)
		tree, err := parser.Parse(s.name, strings.NewReader(s.text), handler)
		if err == nil {
			parsed[s.name], err = parser.ResultFromAST(tree, false, handler)
		}
		if err != nil {
			return nil, fmt.Errorf("not a valid Protobuf schema: %w", err)
		}
		file := parsed[s.name].FileDescriptorProto()
		takeEntryOptions(protoreflect.FullName(file.GetPackage()), file.GetMessageType(), spelledEntries)
	}
	files, err := compileFiles(ctx, func(path string) (protocompile.SearchResult, error) {
		if result, ok := parsed[path]; ok {
			return protocompile.SearchResult{ParseResult: result}, nil
		}
		return protocompile.SearchResult{}, errNoImport(path)
	}, sources[len(sources)-1].name)
	if err != nil {
		return nil, err
	}
	return &schema{format: config.FormatProtobuf, messages: newProtoPlans(spelledEntries).list(files[0].Messages())}, nil
}

// takeEntryOptions notes and removes each "option map_entry = true". A registry
// prints a descriptor's maps that way, and no compiler accepts it.
func takeEntryOptions(scope protoreflect.FullName, messages []*descriptorpb.DescriptorProto, entries map[protoreflect.FullName]bool) {
	for _, message := range messages {
		name := scope.Append(protoreflect.Name(message.GetName()))
		if options := message.GetOptions(); options != nil {
			options.UninterpretedOption = slices.DeleteFunc(options.UninterpretedOption, func(option *descriptorpb.UninterpretedOption) bool {
				if first := option.GetName()[0]; first.GetIsExtension() || first.GetNamePart() != "map_entry" {
					return false
				}
				entries[name] = option.GetIdentifierValue() == "true"
				return true
			})
		}
		takeEntryOptions(name, message.GetNestedType(), entries)
	}
}

// loadProtobuf reads a .proto file or, by any other name, a descriptor set.
func loadProtobuf(local config.Schema) (*schema, error) {
	load := loadDescriptorSet
	if strings.EqualFold(filepath.Ext(local.File), ".proto") {
		load = loadProtoSource
	}
	files, err := load(local.File)
	if err != nil {
		return nil, err
	}
	message, err := chooseMessage(files, strings.TrimPrefix(local.Message, "."))
	if err != nil {
		return nil, err
	}
	return &schema{format: config.FormatProtobuf, messages: []*protoMessage{newProtoPlans(nil).message(message)}}, nil
}

// loadProtoSource looks for imports in the file's folder, then in each folder above it.
func loadProtoSource(path string) ([]protoreflect.FileDescriptor, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(path); err != nil {
		return nil, err
	}
	return compileFiles(context.Background(), func(name string) (protocompile.SearchResult, error) {
		for folder := filepath.Dir(path); ; folder = filepath.Dir(folder) {
			if text, err := os.ReadFile(filepath.Join(folder, name)); !errors.Is(err, fs.ErrNotExist) {
				return protocompile.SearchResult{Source: bytes.NewReader(text)}, err
			}
			if folder == filepath.Dir(folder) {
				return protocompile.SearchResult{}, errNoImport(name)
			}
		}
	}, filepath.Base(path))
}

func loadDescriptorSet(path string) ([]protoreflect.FileDescriptor, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var set descriptorpb.FileDescriptorSet
	if proto.Unmarshal(data, &set) != nil || len(set.GetFile()) == 0 {
		return nil, errors.New("neither named *.proto nor a descriptor set, which protoc --include_imports --descriptor_set_out makes")
	}
	var names []string
	for _, file := range set.GetFile() {
		names = append(names, file.GetName())
	}
	return compileFiles(context.Background(), func(name string) (protocompile.SearchResult, error) {
		if i := slices.Index(names, name); i >= 0 {
			return protocompile.SearchResult{Proto: set.GetFile()[i]}, nil
		}
		return protocompile.SearchResult{}, errNoImport(name)
	}, names...)
}

// chooseMessage finds a message by its full or its short name. With no name, the last file must declare just one.
func chooseMessage(files []protoreflect.FileDescriptor, name string) (protoreflect.MessageDescriptor, error) {
	var all, matches []protoreflect.MessageDescriptor
	for _, file := range files {
		all = appendMessages(all, file.Messages())
	}
	for _, message := range all {
		if string(message.FullName()) == name {
			return message, nil
		}
		if string(message.Name()) == name {
			matches = append(matches, message)
		}
	}
	last := files[len(files)-1].Messages()
	if name == "" && last.Len() == 1 {
		return last.Get(0), nil
	}
	if len(matches) == 1 {
		return matches[0], nil
	}
	var choices []string
	for _, message := range appendMessages(matches, last) {
		choices = append(choices, string(message.FullName()))
	}
	return nil, fmt.Errorf("set message to the full name of one of its messages: %s", strings.Join(choices, ", "))
}

func appendMessages(dst []protoreflect.MessageDescriptor, messages protoreflect.MessageDescriptors) []protoreflect.MessageDescriptor {
	for i := range messages.Len() {
		if message := messages.Get(i); !message.IsMapEntry() {
			dst = appendMessages(append(dst, message), message.Messages())
		}
	}
	return dst
}
