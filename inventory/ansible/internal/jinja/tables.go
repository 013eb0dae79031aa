package jinja

import (
	"encoding/base64"
	"io/fs"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/kpmigrate/kpmigrate/internal/base/lists"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// The tables are filled by init, since map and select look names up in them. They never change afterwards.
var filters, tests, methods, functions map[string]function

func init() {
	filters, tests, methods, functions = filterTable(), testTable(), methodTable(), functionTable()
	for alias, name := range map[string]string{"d": "default", "count": "length"} {
		filters[alias] = filters[name]
	}
	for alias, name := range map[string]string{
		"eq": "==", "equalto": "==", "ne": "!=", "lt": "<", "lessthan": "<", "le": "<=", "gt": ">", "greaterthan": ">", "ge": ">=",
		"regex": "search", "version_compare": "version", "iterable": "sequence",
	} {
		tests[alias] = tests[name]
	}
	for _, name := range []string{"lower", "upper", "capitalize", "replace", "split"} {
		methods[name] = filters[name]
	}
}

func fn(params string, run func(*call) data.Value) function {
	return function{params: params, run: run}
}

func lenient(params string, run func(*call) data.Value) function {
	return function{params: params, run: run, lenient: true}
}

func filterTable() map[string]function {
	return map[string]function{
		"default":   lenient("value default_value='' boolean=False", withDefault),
		"mandatory": lenient("value msg=None", mandatory),
		"ternary":   lenient("value true_val false_val none_val=None", ternary),

		"bool":   fn("value", toBool),
		"int":    fn("value default=0 base=10", toInt),
		"float":  fn("value default=0.0", toFloat),
		"abs":    fn("value", func(c *call) data.Value { return c.numberOf(max(c.number(0), -c.number(0)), isFraction(c.args[0])) }),
		"round":  fn("value precision=0 method='common'", round),
		"string": onText(func(s string) string { return s }),

		"lower":      onText(strings.ToLower),
		"upper":      onText(strings.ToUpper),
		"capitalize": onText(capitalize),
		"trim":       trimmer(strings.TrimFunc),
		"replace":    fn("value old new count=-1", replace),
		"split":      splitter(false),
		"quote":      fn("value", shellQuote),
		"format": fn("value * **", func(c *call) data.Value {
			if len(c.keywords.Entries()) > 0 {
				return c.percentFormat(c.text(0), c.keywords)
			}
			return c.percentFormat(c.text(0), c.rest)
		}),
		"b64encode": onText(func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }),
		"b64decode": fn("value", fromBase64),
		"to_json":   fn("value", toJSON),
		"from_json": fn("value", parseDocument),
		"from_yaml": fn("value", parseDocument),

		"regex_replace": fn("value pattern replacement='' ignorecase=False multiline=False count=0", regexReplace),
		"regex_search":  fn("value regex * ignorecase=False multiline=False", regexSearch),
		"regex_findall": fn("value regex multiline=False ignorecase=False", regexFindAll),
		"regex_escape":  onText(func(s string) string { return regexSpecial.ReplaceAllString(s, `\$0`) }),

		"basename":   onText(func(s string) string { return s[strings.LastIndex(s, "/")+1:] }),
		"dirname":    onText(dirname),
		"splitext":   fn("value", splitExtension),
		"path_join":  fn("value", joinPath),
		"realpath":   onText(realPath),
		"expanduser": fn("value", func(c *call) data.Value { return ExpandUser(c.text(0), c.Getenv) }),
		"expandvars": fn("value", func(c *call) data.Value { return ExpandVars(c.text(0), c.Getenv) }),

		"list":   fn("value", func(c *call) data.Value { return c.list(0) }),
		"first":  fn("value", func(c *call) data.Value { return c.must(itemOf(c.list(0), data.Int(0))) }),
		"last":   fn("value", func(c *call) data.Value { return c.must(itemOf(c.list(0), data.Int(-1))) }),
		"length": fn("value", func(c *call) data.Value { return data.Int(len(c.list(0))) }),
		"join": fn("value d='' attribute=None", func(c *call) data.Value {
			return c.must(join(lists.Map(c.list(0), func(v data.Value) data.Value { return c.attribute(v, c.args[2]) }), c.text(1)))
		}),
		"reverse": fn("value", func(c *call) data.Value {
			c.args = append(c.args, nil, nil, data.Int(-1))
			return slice(c)
		}),
		"sort": fn("value reverse=False case_sensitive=False attribute=None", func(c *call) data.Value {
			return c.sorted(c.list(0), c.holds(1), c.holds(2), c.args[3])
		}),
		"unique": fn("value case_sensitive=False attribute=None", func(c *call) data.Value { return c.unique(c.list(0), c.holds(1), c.args[2]) }),
		"min":    extreme(false),
		"max":    extreme(true),
		"sum":    fn("value attribute=None start=0", sum),
		"flatten": fn("value levels=-1 skip_nulls=True", func(c *call) data.Value {
			return flatten(c.list(0), c.whole(1), c.holds(2))
		}),
		"zip":        fn("a b", zip),
		"union":      fn("a b", func(c *call) data.Value { return c.unique(slices.Concat(c.list(0), c.list(1)), true, nil) }),
		"intersect":  fn("a b", func(c *call) data.Value { return c.sharing(c.list(0), c.list(1), true) }),
		"difference": fn("a b", func(c *call) data.Value { return c.sharing(c.list(0), c.list(1), false) }),
		"map":        fn("value * **", mapItems),
		"select":     selector("value * **", true),
		"reject":     selector("value * **", false),
		"selectattr": selector("value attribute * **", true),
		"rejectattr": selector("value attribute * **", false),
		"extract":    fn("item container morekeys=None", extract),
		"combine":    fn("* recursive=False list_merge='replace'", combine),
		"dict2items": fn("value key_name='key' value_name='value'", dictToItems),
		"items2dict": fn("value key_name='key' value_name='value'", itemsToDict),
	}
}

// is makes a test of a value's type, which an undefined value fails.
func is(holds func(v data.Value) bool) function {
	return lenient("value", func(c *call) data.Value { return c.defined() && holds(c.args[0]) })
}

func isKindOf(examples ...data.Value) function {
	return is(func(v data.Value) bool {
		return slices.ContainsFunc(examples, func(example data.Value) bool { return kind(v) == kind(example) })
	})
}

func ordered(wanted ...int) function {
	return fn("a b", func(c *call) data.Value { return slices.Contains(wanted, c.order(c.args[0], c.args[1])) })
}

func testTable() map[string]function {
	return map[string]function{
		"defined":   is(func(data.Value) bool { return true }),
		"undefined": lenient("value", func(c *call) data.Value { return !c.defined() }),
		"none":      isKindOf(nil),
		"boolean":   isKindOf(true),
		"number":    isKindOf(true, data.Int(0)),
		"integer":   is(func(v data.Value) bool { return kind(v) == kind(data.Int(0)) && !isFraction(v) }),
		"float":     is(isFraction),
		"string":    isKindOf(""),
		"mapping":   isKindOf(&data.Map{}),
		"sequence":  isKindOf("", &data.Map{}, []data.Value{}),
		"true":      is(func(v data.Value) bool { return v == true }),
		"false":     is(func(v data.Value) bool { return v == false }),
		"truthy":    fn("value", func(c *call) data.Value { return c.holds(0) }),
		"falsy":     fn("value", func(c *call) data.Value { return !c.holds(0) }),

		"==":          fn("a b", func(c *call) data.Value { return same(c.args[0], c.args[1]) }),
		"!=":          fn("a b", func(c *call) data.Value { return !same(c.args[0], c.args[1]) }),
		"<":           ordered(-1),
		"<=":          ordered(-1, 0),
		">":           ordered(1),
		">=":          ordered(0, 1),
		"even":        fn("value", func(c *call) data.Value { return c.whole(0)%2 == 0 }),
		"odd":         fn("value", func(c *call) data.Value { return c.whole(0)%2 != 0 }),
		"divisibleby": fn("value num", func(c *call) data.Value { return !data.Truthy(c.calculate("%", c.number(0), c.number(1), true)) }),
		"in":          fn("value seq", func(c *call) data.Value { return c.contains(c.args[1], c.args[0]) }),
		"contains":    fn("seq value", func(c *call) data.Value { return c.contains(c.args[0], c.args[1]) }),
		"subset":      fn("a b", func(c *call) data.Value { return len(c.sharing(c.list(0), c.list(1), false)) == 0 }),
		"superset":    fn("a b", func(c *call) data.Value { return len(c.sharing(c.list(1), c.list(0), false)) == 0 }),

		"match":     regexTest(true),
		"search":    regexTest(false),
		"version":   fn("value version operator='eq' strict=False version_type='loose'", compareVersions),
		"exists":    pathTest(func(fs.FileMode) bool { return true }),
		"file":      pathTest(fs.FileMode.IsRegular),
		"directory": pathTest(fs.FileMode.IsDir),
	}
}

func methodTable() map[string]function {
	return map[string]function{
		"strip":      trimmer(strings.TrimFunc),
		"lstrip":     trimmer(strings.TrimLeftFunc),
		"rstrip":     trimmer(strings.TrimRightFunc),
		"rsplit":     splitter(true),
		"startswith": hasAffix(strings.HasPrefix),
		"endswith":   hasAffix(strings.HasSuffix),
		"format":     fn("value * **", braceFormat),
		"join":       fn("value items", func(c *call) data.Value { return c.must(join(c.list(1), c.text(0))) }),
		"splitlines": fn("value", func(c *call) data.Value {
			return lists.Map(slices.Collect(strings.Lines(c.text(0))), func(line string) data.Value { return strings.TrimRight(line, "\r\n") })
		}),
		"isdigit": fn("value", func(c *call) data.Value { return c.text(0) != "" && strings.TrimFunc(c.text(0), unicode.IsDigit) == "" }),
		"zfill": fn("value width", func(c *call) data.Value {
			digits := strings.TrimLeft(c.text(0), "+-")
			zeros := min(max(0, c.whole(1)-utf8.RuneCountInString(c.text(0))), maxSize)
			return strings.TrimSuffix(c.text(0), digits) + strings.Repeat("0", zeros) + digits
		}),
		"find": fn("value item", func(c *call) data.Value { return data.Int(c.position()) }),
		"index": fn("value item", func(c *call) data.Value {
			if i := c.position(); i >= 0 {
				return data.Int(i)
			}
			return c.misuse("index() does not find its argument")
		}),

		"keys":   fn("value", func(c *call) data.Value { return c.list(0) }),
		"values": fn("value", func(c *call) data.Value { return values(c.mapping(c.args[0])) }),
		"items": fn("value", func(c *call) data.Value {
			return lists.Map(c.mapping(c.args[0]).Entries(), func(e data.Entry) data.Value { return []data.Value{e.Key, e.Value} })
		}),
		"get": lenient("value key default=None", func(c *call) data.Value {
			c.args = []data.Value{c.tolerate(itemOf(c.arg(0), c.arg(1))), c.args[2], false}
			return withDefault(c)
		}),
	}
}

func functionTable() map[string]function {
	return map[string]function{
		"range":  fn("start stop=None step=1", makeRange),
		"dict":   fn("items=[] **", makeDict),
		"lookup": lookup(false),
		"query":  lookup(true),
		"q":      lookup(true),
	}
}

func (c *call) position() int {
	if s, isText := c.args[0].(string); isText {
		if before, _, found := strings.Cut(s, c.text(1)); found {
			return utf8.RuneCountInString(before)
		}
		return -1
	}
	return slices.IndexFunc(c.list(0), func(v data.Value) bool { return same(v, c.args[1]) })
}

func withDefault(c *call) data.Value {
	if !c.defined() || c.holds(2) && !c.holds(0) {
		return c.args[1]
	}
	return c.args[0]
}

func mandatory(c *call) data.Value {
	if c.defined() {
		return c.args[0]
	}
	if c.args[1] != nil {
		return c.misuse("%s", c.text(1))
	}
	return c.misuse("a mandatory value is missing: %v", c.args[0].(deferred).err)
}

func ternary(c *call) data.Value {
	switch {
	case c.arg(0) == nil && c.args[3] != nil:
		return c.args[3]
	case c.holds(0):
		return c.args[1]
	}
	return c.args[2]
}

func fromBase64(c *call) data.Value {
	decoded, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(c.text(0)), ""))
	if err != nil {
		return c.misuse("b64decode is given text that is not base64")
	}
	return string(decoded)
}

func toJSON(c *call) data.Value {
	c.text(0)
	if c.err != nil { // it is too large, or not plain
		return nil
	}
	return jsonNotation.spell(c.args[0])
}

func parseDocument(c *call) data.Value {
	s, isText := c.args[0].(string)
	if !isText {
		return c.args[0]
	}
	v := c.must(data.Parse(s))
	return c.must(data.MapText(v, func(v data.Value) (data.Value, error) {
		if _, isPlain := v.(string); !isPlain {
			return c.unsupported("a YAML tag in a filter's input"), nil
		}
		return v, nil
	}))
}
