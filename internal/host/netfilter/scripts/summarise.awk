# Filters the sections of survey.sh, so that a summary's size does not grow with the Services. It decides nothing.
# Input:  detail, as in survey.sh; owned, kube-proxy's names as KIND/NAME, where a chain's kind is its table
# Output: these lines, each after "nf ". TABLE is two words, such as "ip6tables-nft nat".
#   any fact of survey.sh's                    offers SUBSYSTEM            failed SUBJECT TEXT
#   chain TABLE NAME CHAINS RULES              rule TABLE -A ...           position TABLE NUMBER
#   unreadable TABLE                           nftable FAMILY NAME         listing TEXT
#   set NAME                                   member SET ENTRY            counter NAME
#   server PROTOCOL ADDRESS PORT OPEN EVIDENCE backend SERVER ADDRESS PORT servers COUNT
#   udp ADDRESS PORT                           flow ADDRESS PORT COUNT -l  saved FORMAT

function say(line) { print "nf " line }

# class is the name under which "owned" lists a chain of the current table, or "" for a foreign chain.
function class(name,    size, prefix) {
	if (name !~ /^(KUBE|KPMIG)-/) return ""
	if ((table "/" name) in ours) return name
	size = length(name) - 16
	prefix = substr(name, 1, size) "*"
	return (size > 0 && (table "/" prefix) in ours && substr(name, size + 1) !~ /[^A-Z2-7]/) ? prefix : ""
}

function unhex(text,    i, n) {
	for (i = 1; i <= length(text); i++) n = n * 16 + index("0123456789ABCDEF", substr(text, i, 1)) - 1
	return n + 0
}

# canonical writes an IPv6 address as /proc/net/ip_vs does, so that addresses compare as text.
function canonical(address,    groups, n, i, gap, out) {
	sub(/\/.*/, "", address)
	if (address !~ /:/) return address
	if (address ~ /::/) {
		for (n = gsub(/:/, ":", address); n < 8; n++) gap = gap ":"
		sub(/::/, gap ":", address)
	}
	n = split(address, groups, ":")
	for (i = 1; i <= n; i++) out = out (i > 1 ? ":" : "") substr("0000" groups[i], length(groups[i]) + 1)
	return out
}

function after(option,    i) {
	for (i = NF - 1; i > 2; i--) if ($i == option) return $(i + 1)
	return ""
}

# frontend reports a UDP Service. Its port is 0 where an old iptables has left that out.
function frontend(address, port) {
	port += 0
	if (detail && address != "" && !((address, port) in frontends)) {
		frontends[address, port]
		say("udp " address " " port)
	}
}

function end_table(    name, count, total) {
	for (name in classes) {
		if (detail || name in wanted) say("chain " section " " table " " name " 1 " (rules[name] + 0))
		else {
			count[classes[name]]++
			total[classes[name]] += rules[name]
		}
	}
	for (name in count) say("chain " section " " table " " name " " count[name] " " total[name])
	split("", classes); split("", rules); split("", wanted); split("", sampled)
}

function uses_ours(    i) {
	for (i = 3; i < NF; i++)
		if (($i == "--match-set" && ("set/" $(i + 1)) in ours) || ($i == "--nfacct-name" && ("counter/" $(i + 1)) in ours)) return 1
	return 0
}

# Of the rules in kube-proxy's own chains, one for each thing that a named chain refers to is enough.
function rule(    target, key) {
	target = ($(NF - 1) == "-j" || $(NF - 1) == "-g") && ($NF in classes) ? $NF : ""
	rules[$2]++
	if ($2 in classes) {
		if (detail != 2 && classes[$2] != $2) return
		if (table == "nat" && index($0, " -p udp ")) {
			if ($2 ~ /-SERVICES$/) frontend(canonical(after("-d")), after("--dport"))
			if ($2 ~ /-NODEPORTS$/) frontend("local", after("--dport"))
		}
		key = $2 " " (target == "" ? "" : classes[target]) " " (index($0, "--nfacct-name") > 0)
		if (detail != 2 && (key in sampled) && !index($0, "--match-set")) return
		sampled[key]
	} else if (target != "") wanted[target]
	else if (!uses_ours()) return
	say("rule " section " " table " " $0)
	if (detail == 2 && !($2 in classes)) say("position " section " " table " " rules[$2])
}

function set_member(    parts) {
	if (detail == 3 && $2 !~ /IPVS-IPS/) say("member " $2 " " $3)
	if ($2 ~ /HEALTH-CHECK|SOURCE|LOOP-BACK|IPVS-IPS/) return
	if (split($3, parts, ",") == 2) named[canonical(parts[1]) " " parts[2]]
	else node_ports[($2 ~ /^KUBE-6-/) " " ($2 ~ /UDP$/ ? "udp:" : "tcp:") $3]
}

# endpoint turns ADDRESS:PORT, as /proc/net/ip_vs has it, into two words.
function endpoint(address,    port) {
	port = address
	sub(/.*:/, "", port)
	sub(/:[^:]*$/, "", address)
	if (!gsub(/\[|\]/, "", address))
		address = unhex(substr(address, 1, 2)) "." unhex(substr(address, 3, 2)) "." unhex(substr(address, 5, 2)) "." unhex(substr(address, 7, 2))
	return address " " unhex(port)
}

function server() {
	current = $1 == "FWM" ? "fwmark " sprintf("%.0f", unhex($2)) " 0" : tolower($1) " " endpoint($2)
	servers[current] += 0
	if (/ persistent /) sticky[current]
}

# A real server of weight 0 only finishes its connections.
function real_server() {
	servers[current] += $5
	if (detail == 3 && $4 > 0 && current !~ /^fwmark/) say("backend " current " " endpoint($2))
}

function flow(    i, n, pair, value) {
	for (i = 1; i <= NF; i++) if (split($i, pair, "=") == 2) {
		if (pair[1] == "src") n++
		value[n pair[1]] = pair[2]
	}
	if (value["1dst"] != value["2src"] || value["1dport"] != value["2sport"]) flows[canonical(value["1dst"]) " " value["1dport"]]++
}

BEGIN {
	n = split(owned, names, " ")
	for (i = 1; i <= n; i++) ours[names[i]]
}

$1 == "-A" && xtables { rule(); next }
$1 == "=" {
	if (xtables) end_table() # a program that failed midway printed no COMMIT
	section = $2
	xtables = (section ~ /^ip6?tables-/)
	failing = 0
	if (section == "nftables" || section == "ipvs") offers[section]
	next
}
$1 == "!" || failing { failing = 1; sub(/^! /, ""); if (NF) problems[section] = problems[section] " " $0; next }
NF == 0 { next }
section == "facts" { say($0); next }
section == "listing" { say("listing " $0); next }

xtables && /^:/ {
	name = substr($1, 2)
	kind = class(name)
	if (kind != "") classes[name] = kind
	if ($3 ~ /^[0-9]+$/) rules[name] = $3 # from bulk.pl, in place of the rules
	next
}
xtables && /^\*/ { table = substr($1, 2); next }
xtables && $1 == "COMMIT" { end_table(); next }
xtables && /^# Table .*incompatible/ { gsub(/[^a-z]/, "", $3); say("unreadable " section " " $3); next }

section == "nftables" && $1 == "table" && NF == 3 && ($2 "/" $3) in ours { say("nftable " $2 " " $3); next }
section == "nftables" && /udp \. / {
	for (i = 1; i <= NF - 2; i++) if ($i == "udp") frontend(i > 2 && $(i - 1) == "." ? canonical($(i - 2)) : "local", $(i + 2))
	next
}
section == "ipsets" && ("set/" $2) in ours { if ($1 == "create") say("set " $2); else set_member(); next }
section == "nfacct" { sub(/;$/, ""); if (("counter/" $NF) in ours) say("counter " $NF); next }
section == "conntrack" { flow(); next }
section == "ipvs" && $1 ~ /^(TCP|UDP|SCTP|FWM)$/ { server(); next }
section == "ipvs" && $1 == "->" && current != "" { real_server(); next }
section == "addresses" { if ($2 == "kube-ipvs0") bound[canonical($4)]; else local[canonical($4)]; next }
section == "saved" && $1 == "format" { say("saved " $2); next }
section == "saved" && $1 == "server" { named[canonical($3) " " $2 ":" $4]; next }
section == "saved" && $1 == "udp" { frontend(canonical($2), $3); next }

END {
	if (section != "end") say("failed netfilter the survey was cut short")
	for (name in offers) if (!(name in problems)) say("offers " name)
	for (name in problems) say("failed " name problems[name])
	for (name in servers) {
		split(name, part, " ")
		evidence = "-" # then b: bound to kube-ipvs0, l: local, p: persistent, n: named by a set or the saved list
		if (part[2] in bound) evidence = evidence "b"
		if (part[2] in local) evidence = evidence "l"
		if (name in sticky) evidence = evidence "p"
		key = part[1] ":" part[3]
		if ((part[2] " " key) in named || (part[2] in local && ((part[2] ~ /:/) " " key) in node_ports)) evidence = evidence "n"
		if (detail || evidence !~ /n/) say("server " name " " servers[name] " " evidence)
		else named_servers++
	}
	if (named_servers) say("servers " named_servers)
	for (name in flows) {
		split(name, part, " ")
		say("flow " name " " flows[name] " " (part[1] in local || part[1] ~ /^127\./ ? "-l" : "-"))
	}
}
