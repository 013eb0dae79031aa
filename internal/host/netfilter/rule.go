package netfilter

import (
	"errors"
	"strings"
)

// rule is one line of iptables-save.
type rule struct {
	text     string // after "-A ", as printed: deleting a rule means repeating it
	chain    string
	target   string
	comment  string
	sets     []string
	counters []string
	position int  // in its chain, from 1; known only for a foreign chain's, and when every rule is read
	plain    bool // it matches on nothing that kube-proxy's own jumps do not
}

func parseRule(line string) (rule, error) {
	text, ok := strings.CutPrefix(line, "-A ")
	words := splitRule(text)
	if !ok || len(words) == 0 || strings.ContainsAny(text, "\n\x00") {
		return rule{}, errors.New("not a rule")
	}
	r := rule{text: text, chain: words[0], plain: true}
	for i := 1; i < len(words); i++ {
		option, value := words[i], ""
		if i+1 < len(words) {
			value = words[i+1]
		}
		switch option {
		case "-j":
			r.target = value
		case "--comment":
			r.comment = value
		case "-g":
			r.target, r.plain = value, false
		case "--match-set":
			r.sets, r.plain = append(r.sets, value), false
		case "--nfacct-name":
			r.counters, r.plain = append(r.counters, value), false
		case "-m":
			r.plain = r.plain && (value == "comment" || value == "conntrack" || value == "addrtype")
		case "--ctstate":
			r.plain = r.plain && value == "NEW"
		case "--dst-type":
			r.plain = r.plain && value == "LOCAL"
		default:
			r.plain = false
			continue
		}
		i++
	}
	return r, nil
}

// splitRule splits on spaces outside double quotes, so that nothing in a comment is taken for an option.
func splitRule(text string) []string {
	var words []string
	var word []byte
	quoted, started := false, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && quoted && i+1 < len(text):
			i++
			word = append(word, text[i])
		case c == '"':
			quoted, started = !quoted, true
		case c != ' ' || quoted:
			word, started = append(word, c), true
		case started:
			words, word, started = append(words, string(word)), word[:0], false
		}
	}
	if started {
		words = append(words, string(word))
	}
	return words
}
