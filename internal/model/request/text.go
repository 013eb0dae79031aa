package request

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
)

// Masked stands for a value that may hold a secret.
const Masked = "***"

// Flags is a request as text: the values of each flag that was given, by the flag's name. A switch has "true" or
// "false". Journals and saved plans store this form, so a flag's name is also its name in those.
type Flags map[string][]string

// Parse checks the flags and returns their request, with the defaults of those not given. It reports every mistake.
func Parse(flags Flags) (Request, error) {
	var r Request
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		if _, known := Lookup(name); !known {
			problems = append(problems, fmt.Errorf("this kpmigrate has no flag --%s: use a newer one", name))
		}
	}
	for _, flag := range Table() {
		values, given := flags[flag.Name]
		if !given && flag.Default != "" {
			values = []string{flag.Default}
		}
		for _, text := range values {
			problems = append(problems, flag.set(&r, text))
		}
	}
	if r.Mode != "" {
		r.ChangeMode = true
	}
	if r.EnableReplacement && r.Replacement != "" {
		problems = append(problems, errors.New("--enable-replacement is for Calico and Cilium, and --replacement for the others: pass one of them"))
	}
	if r.WaitTimeout == 0 {
		problems = append(problems, errors.New("--wait-timeout must be above zero"))
	}
	return r, errors.Join(problems...)
}

func (f Flag) set(r *Request, text string) error {
	const shown = 80
	var err error
	isChoice := slices.Contains(f.Choices, strings.ToLower(text))
	if len(f.Choices) > 0 && text != "" && !isChoice {
		err = fmt.Errorf("the choices are %s", strings.Join(f.Choices, ", "))
	} else {
		err = f.value(r).set(text)
	}
	if err != nil {
		return fmt.Errorf("--%s %.*s: %w", f.Name, shown, shellescape.Quote(text), err)
	}
	return nil
}

// Flags returns what differs from the defaults, with Masked for each secret. It is safe to store and to print.
func (r Request) Flags() Flags {
	if r.Mode != "" {
		r.ChangeMode = false // --mode says it
	}
	flags := Flags{}
	for _, flag := range Table() {
		words := flag.value(&r).words()
		isDefault := len(words) == 0 || slices.Equal(words, []string{flag.Default})
		if !isDefault {
			flags[flag.Name] = words
		}
	}
	return flags.WithoutSecrets()
}

// WithoutSecrets puts Masked in the place of each secret.
func (f Flags) WithoutSecrets() Flags {
	safe := maps.Clone(f)
	for _, flag := range Table() {
		if flag.Secret && strings.Join(f[flag.Name], "") != "" {
			safe[flag.Name] = []string{Masked}
		}
	}
	return safe
}

// Withheld returns the secrets whose values are missing, because they came from a journal, a saved plan or a printed
// command. A run must not start while there is one.
func (f Flags) Withheld() Flags {
	return f.Where(func(flag Flag) bool { return flag.Secret && slices.Contains(f[flag.Name], Masked) })
}

// WithoutBlanketConsent drops the bare --allow broken-services. It turns every check of Services off, which whoever
// continues a run or finishes a canary must choose again.
func (f Flags) WithoutBlanketConsent() (rest Flags, dropped bool) {
	rest = Flags{}
	maps.Copy(rest, f)
	delete(rest, "allow")
	for _, allowed := range f["allow"] {
		if allowed != TrapBrokenServices {
			rest["allow"] = append(rest["allow"], allowed)
		}
	}
	return rest, slices.Contains(f["allow"], TrapBrokenServices)
}

// Where returns the flags whose rows pass a test.
func (f Flags) Where(keep func(Flag) bool) Flags {
	kept := Flags{}
	for _, flag := range Table() {
		values, given := f[flag.Name]
		if given && keep(flag) {
			kept[flag.Name] = values
		}
	}
	return kept
}

// OfPart returns the flags of one part.
func (f Flags) OfPart(part Part) Flags {
	return f.Where(func(flag Flag) bool { return flag.Part == part })
}

// Names lists the flags in the order of the table.
func (f Flags) Names() []string {
	var names []string
	for _, flag := range Table() {
		if _, given := f[flag.Name]; given {
			names = append(names, flag.Name)
		}
	}
	return names
}

// Equal reports whether both say the same in the same words.
func (f Flags) Equal(other Flags) bool { return maps.EqualFunc(f, other, slices.Equal) }

// Over returns the earlier flags with f laid over them. A flag in f wins, also with an empty value or as
// --pause=false, which is how an inherited one is waived. Values of --allow add up, and an empty one clears them.
func (f Flags) Over(earlier Flags) Flags {
	merged := Flags{}
	maps.Copy(merged, earlier)
	for name, values := range f {
		flag, known := Lookup(name)
		if known && flag.Repeats() {
			values = slices.Concat(earlier[name], values)
		}
		merged[name] = values
	}
	return merged
}

// Args spells the flags as arguments, in the order of the table.
func (f Flags) Args() []string {
	var args []string
	for _, flag := range Table() {
		name := "--" + flag.Name
		for _, text := range f[flag.Name] {
			switch {
			case !flag.IsBool():
				args = append(args, name, text)
			case text == "true":
				args = append(args, name)
			default:
				args = append(args, name+"="+text)
			}
		}
	}
	return args
}

// Spell joins arguments for a shell as a person would: a word that needs quotes gets one pair of single ones.
func Spell(args []string) string { return shellescape.QuoteCommand(args) }
