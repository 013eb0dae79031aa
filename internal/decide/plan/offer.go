package plan

import "slices"

// Offer is something that no run does unasked, and that status tells of.
type Offer struct {
	Hosts []string
	Text  string
	Args  []string // of the run that would do it, if one can
}

// Offer records an offer. Hosts with the same one share it; no host means the cluster.
func (p *Plan) Offer(host, text string, args ...string) {
	i := slices.IndexFunc(p.Offers, func(o Offer) bool { return o.Text == text && slices.Equal(o.Args, args) })
	if i < 0 {
		i, p.Offers = len(p.Offers), append(p.Offers, Offer{Text: text, Args: args})
	}
	if host != "" {
		p.Offers[i].Hosts = append(p.Offers[i].Hosts, host)
	}
}
