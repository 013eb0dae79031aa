package data

import (
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"
)

// The library supplies the syntax tree only: it types scalars by YAML 1.2 and refuses repeated keys, and Ansible
// does neither.
func parseYAML(text string) (Value, error) {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	var result Value
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return result, nil
		} else if err != nil {
			return nil, yamlError(text, err)
		}
		r := yamlReader{anchors: map[*yaml.Node]*anchored{}}
		v, err := r.value(document.Content[0], 0)
		switch {
		case err != nil:
			return nil, err
		case v != nil && result != nil:
			return nil, Errorf(document.Line, "a second YAML document starts here; a file may hold only one")
		case v != nil:
			result = v
		}
	}
}

var (
	yamlErrorLine = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	// The library counts lines from 0 for its parser's errors, and from 1 for its scanner's.
	yamlParserError = regexp.MustCompile(`^did not find expected (key|node content|'-' indicator|',' or|<document start>)`)
	unknownAnchor   = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
)

func yamlError(text string, err error) error {
	if start := strings.TrimSpace(text); strings.HasPrefix(start, "{") && strings.HasPrefix(strings.TrimSpace(start[1:]), `"`) {
		if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), new(json.RawMessage))); ok {
			return Errorf(lineAt(text, int(syntax.Offset)-1), "invalid JSON: %v", syntax)
		}
	}
	match := yamlErrorLine.FindStringSubmatch(err.Error())
	if match == nil {
		return err
	}
	line, _ := strconv.Atoi(match[1])
	message := strings.TrimPrefix(err.Error(), match[0])
	if anchor := unknownAnchor.FindStringSubmatch(message); anchor != nil {
		// The name is not shown: it may be an unquoted password that starts with a star.
		line, message = lineAt(text, strings.Index(text, "*"+anchor[1])), "this alias has no anchor; quote text that starts with *"
	} else if yamlParserError.MatchString(message) {
		line++
		message += " in the block that starts here; check its indentation and quotes"
	}
	line = max(line, 1)
	// These are hard to see, and the library often notices them only later.
	lines := strings.Split(text, "\n")
	for _, i := range []int{0, line - 2, line - 1, line} {
		for _, slip := range []struct{ form, advice string }{
			{`^ *\t\s*[^#\s]`, "indent with spaces, not tabs"},
			{`^\s*\x{a0}|:\x{a0}`, "replace the no-break space with a plain one"},
			{"^```", "remove the Markdown fence"},
			{`^\s*//`, "a comment starts with #, and JSON has none"},
		} {
			if i >= 0 && i < len(lines) && regexp.MustCompile(slip.form).MatchString(lines[i]) {
				return Errorf(i+1, "invalid YAML: %s", slip.advice)
			}
		}
	}
	return Errorf(line, "invalid YAML: %s", message)
}

func lineAt(text string, offset int) int { return 1 + strings.Count(text[:max(offset, 0)], "\n") }

// anchored is a converted anchor, with what each alias of it adds to the document.
type anchored struct {
	value        Value
	size, height int
}

type yamlReader struct {
	anchors map[*yaml.Node]*anchored // nil while the anchor is being converted
	size    int                      // values so far, with aliases expanded
	deepest int
}

func (r *yamlReader) value(n *yaml.Node, depth int) (Value, error) {
	if n.Kind == yaml.AliasNode {
		a, started := r.anchors[n.Alias]
		if !started {
			return r.value(n.Alias, depth)
		}
		if a == nil {
			return nil, Errorf(n.Line, "the alias *%s is inside its own anchor", n.Value)
		}
		return a.value, r.count(n.Line, a.size, depth+a.height)
	}
	if n.Anchor == "" {
		return r.convert(n, depth)
	}
	r.anchors[n] = nil
	size, deepest := r.size, r.deepest
	r.deepest = depth
	v, err := r.convert(n, depth)
	r.anchors[n] = &anchored{value: v, size: r.size - size, height: r.deepest - depth}
	r.deepest = max(r.deepest, deepest)
	return v, err
}

func (r *yamlReader) count(line, values, depth int) error {
	r.size += values
	r.deepest = max(r.deepest, depth)
	if r.size > MaxValues {
		return Errorf(line, "with its aliases expanded, the file holds more than %d values", MaxValues)
	}
	if depth > MaxDepth {
		return tooDeep(line)
	}
	return nil
}

func (r *yamlReader) convert(n *yaml.Node, depth int) (Value, error) {
	// Long text counts for more, so that aliases cannot multiply it without bound.
	if err := r.count(n.Line, textSize(n.Value), depth); err != nil {
		return nil, err
	}
	if n.Kind == yaml.ScalarNode {
		return yamlScalar(n)
	}
	if n.Tag == "!unsafe" {
		markUnsafe(n)
	}
	if n.Kind == yaml.MappingNode {
		return r.mapping(n, depth)
	}
	list := make([]Value, len(n.Content))
	for i, item := range n.Content {
		var err error
		list[i], err = r.value(item, depth+1)
		if err != nil {
			return nil, err
		}
	}
	return list, nil
}

// markUnsafe hands the !unsafe tag of a list or mapping down to the text and collections in it.
func markUnsafe(n *yaml.Node) {
	for i, child := range n.Content {
		if isKey := n.Kind == yaml.MappingNode && i%2 == 0; isKey || child.Style&yaml.TaggedStyle != 0 {
			continue
		}
		v, _ := yamlScalar(child)
		if _, isText := v.(string); isText || child.Kind != yaml.ScalarNode {
			child.Tag, child.Style = "!unsafe", child.Style|yaml.TaggedStyle
		}
	}
}

func (r *yamlReader) mapping(n *yaml.Node, depth int) (Value, error) {
	result := &Map{}
	own := make([]Entry, 0, len(n.Content)/2)
	for pair := range slices.Chunk(n.Content, 2) {
		key, err := r.value(pair[0], depth+1)
		if err != nil {
			return nil, err
		}
		value, err := r.value(pair[1], depth+1)
		if err != nil {
			return nil, err
		}
		line := pair[0].Line
		if pair[0].Tag == "!!merge" {
			if !mergeInto(result, value) {
				return nil, Errorf(line, "<< needs a mapping or a list of mappings")
			}
			continue
		}
		text, ok := keyText(key)
		if !ok {
			return nil, Errorf(line, "a key cannot be %s; if the value starts with {{, put it in quotes", Kind(key))
		}
		own = append(own, Entry{Key: text, Value: value, Line: line, NotText: Kind(key) != Kind(text)})
	}
	for _, e := range own {
		result.Set(e)
	}
	return result, nil
}

// mergeInto applies a merge key. Of several mappings the first wins.
func mergeInto(result *Map, value Value) bool {
	sources, isList := value.([]Value)
	if !isList {
		sources = []Value{value}
	}
	for _, source := range slices.Backward(sources) {
		m, ok := source.(*Map)
		if !ok {
			return false
		}
		for _, e := range m.Entries() {
			result.Set(e)
		}
	}
	return true
}

func yamlScalar(n *yaml.Node) (Value, error) {
	if n.Style == 0 {
		return plainScalar(n.Value), nil
	}
	if n.Style&yaml.TaggedStyle == 0 {
		return n.Value, nil
	}
	switch n.Tag {
	case "!vault", "!vault-encrypted":
		return Vaulted(n.Value), nil
	case "!unsafe":
		return Unsafe(n.Value), nil
	case "!!str", "!!python/unicode", "!!binary":
		return n.Value, nil
	case "!!float":
		if f, err := strconv.ParseFloat(n.Value, 64); err == nil && !strings.EqualFold(n.Value, "nan") {
			return Float(f), nil
		}
		return plainScalar(n.Value), nil
	case "!!int", "!!bool", "!!null", "!!timestamp":
		return plainScalar(n.Value), nil
	}
	// The tag is not shown: it may be an unquoted password.
	return nil, Errorf(n.Line, "unknown YAML tag; quote text that starts with !")
}
