# The netlink client. It stands in for nft, ipset, nfacct, conntrack and ipvsadm, and loads no module, so that Debian's
# perl-base is enough. netlink.py does the same on a host without perl, and the tests hold the two together.
# Input: the numbers of netlink.numbers, and one of these commands as arguments.
#   list DETAIL LARGE SUBJECT...  Prints the sections of survey.sh for nftables, ipsets, nfacct or conntrack, as the
#                                 usual program would. "large COMMAND" marks a nat table with LARGE chains or more.
#   glance SUBSYSTEMS NAMES ...   Fails at the first TABLE or TABLE/CHAIN that exists, and at any set or counter that
#                                 may be kube-proxy's. Otherwise it goes on to the command that follows.
#   chains COMMAND                Prints what iptables-save or ip6tables-save would, without any rule.
#   links FAMILIES LINKS          Prints the lines of links.sh.
#   delete                        Deletes what each line of its input names: "nftable FAMILY NAME", "set NAME",
#                                 "counter NAME", "server PROTOCOL ADDRESS PORT" or "flow ADDRESS PORT".
my ($CONNTRACK, $IPSET, $NFACCT, $NFTABLES) =
	map { $_ << 8 } $NFNL_SUBSYS_CTNETLINK, $NFNL_SUBSYS_IPSET, $NFNL_SUBSYS_ACCT, $NFNL_SUBSYS_NFTABLES;
my %family = (ip => $AF_INET, iptables => $AF_INET, IPv4 => $AF_INET, ip6 => $AF_INET6, ip6tables => $AF_INET6, IPv6 => $AF_INET6);
my %protocol = (tcp => $IPPROTO_TCP, udp => $IPPROTO_UDP, sctp => $IPPROTO_SCTP);
my %sockets;

sub attr {
	my ($type, $value) = @_;
	pack 'S S a* x!4', 4 + length $value, $type, $value;
}

sub text { attr($_[0], "$_[1]\0") }
sub name { unpack 'Z*', $_[0] }

# Returns types and values in turn.
sub attrs {
	my ($data, $at, @found) = ($_[0], 0);
	while ($at + 4 <= length $data) {
		my ($size, $type) = unpack 'S S', substr $data, $at, 4;
		last if $size < 4;
		push @found, $type & ~($NLA_F_NESTED | $NLA_F_NET_BYTEORDER), substr $data, $at + 4, $size - 4;
		$at += ($size + 3) & ~3;
	}
	@found;
}

# Returns the values alone.
sub items {
	my $index;
	grep { $index++ % 2 } attrs($_[0]);
}

# Follows a path of types into nested attributes.
sub dig {
	my $data = shift;
	$data = {attrs($data)}->{$_} for @_;
	$data;
}

sub address { length $_[0] == 4 ? join '.', unpack 'C4', $_[0] : join ':', unpack '(H4)8', $_[0] }
sub packed { $_[0] =~ /:/ ? pack '(H4)8', split /:/, $_[0] : pack 'C4', split /\./, $_[0] }

# The byte after the header is a family for netfilter, and a command for generic netlink.
sub message {
	my ($type, $flags, $first, $body, $subsystem) = @_;
	pack('L S S L L C C n', 20 + length $body, $type, $flags | $NLM_F_REQUEST, 1, 0, $first, 0, $subsystem) . $body;
}

# Wraps messages for nf_tables in one transaction.
sub batch {
	my ($messages, $options) = @_;
	message($NFNL_MSG_BATCH_BEGIN, 0, 0, $options, $NFNL_SUBSYS_NFTABLES) . $messages
		. message($NFNL_MSG_BATCH_END, 0, 0, '', $NFNL_SUBSYS_NFTABLES);
}

# Sends a request, and returns the error number. Each reply goes to a function with its family, and that can return
# "enough" to leave the rest unread.
sub call {
	my ($bus, $request, $each) = @_;
	$sockets{$bus} or socket $sockets{$bus}, $AF_NETLINK, $SOCK_RAW, $bus or die "netlink: $!\n";
	send $sockets{$bus}, $request, 0 or die "netlink: $!\n";
	while (defined recv $sockets{$bus}, my $data, 65536, 0) {
		for (my $at = 0; $at < length $data;) {
			my ($size, $type, $error) = unpack 'L S x10 l', substr $data, $at, 20;
			return -$error if $type == $NLMSG_ERROR || $type == $NLMSG_DONE;
			if ($each->(substr($data, $at + 20, $size - 20), ord substr $data, $at + 16, 1) eq 'enough') {
				delete $sockets{$bus};
				return 0;
			}
			$at += ($size + 3) & ~3;
		}
	}
	die "netlink: $!\n";
}

# Asks netfilter, and returns false where the kernel lacks the subsystem or the object.
sub ask {
	my $error = call($NETLINK_NETFILTER, @_) or return 1;
	return 0 if grep { $error == $_ } $ENOENT, $EINVAL, $EOPNOTSUPP;
	$! = $error;
	die "netlink: $!\n";
}

sub list {
	my ($type, $family, $body, $each) = @_;
	ask(message($type, $NLM_F_DUMP, $family, $body), $each);
}

sub list_rules {
	my ($family, $table, $chain, $each) = @_;
	list($NFTABLES | $NFT_MSG_GETRULE, $family, text($NFTA_TABLE_NAME, $table) . text($NFTA_RULE_CHAIN, $chain), $each);
}

# Returns the names of a family's chains, by table.
sub chain_names {
	my %chains;
	list($NFTABLES | $NFT_MSG_GETCHAIN, $_[0], '', sub {
		my %chain = attrs($_[0]);
		push @{$chains{name($chain{$NFTA_TABLE_NAME})}}, name($chain{$NFTA_CHAIN_NAME});
	});
	%chains;
}

sub ipset { attr($IPSET_ATTR_PROTOCOL, chr $IPSET_PROTOCOL_MIN) . $_[0] }

sub kube_sets {
	my @sets;
	my $names_only = attr($IPSET_ATTR_FLAGS | $NLA_F_NET_BYTEORDER, pack 'N', $IPSET_FLAG_LIST_SETNAME);
	list($IPSET | $IPSET_CMD_LIST, $AF_INET, ipset($names_only), sub { push @sets, name(dig($_[0], $IPSET_ATTR_SETNAME)) });
	grep /^KUBE-/, @sets;
}

sub counters {
	my @names;
	list($NFACCT | $NFNL_MSG_ACCT_GET, 0, '', sub { push @names, name(dig($_[0], $NFACCT_NAME)) });
	@names;
}

# Hands a function each UDP flow: its attributes, its family, where it was sent, and where its replies come from.
sub udp_flows {
	my ($each) = @_;
	my $udp = attr($CTA_PROTO_NUM, chr $IPPROTO_UDP);
	list($CONNTRACK | $IPCTNL_MSG_CT_GET, 0, '', sub {
		my ($reply, $family) = @_;
		return if index($reply, $udp) < 0; # far quicker than parsing
		my %flow = attrs($reply);
		my ($out, $back) = @flow{$CTA_TUPLE_ORIG, $CTA_TUPLE_REPLY};
		return if ord dig($out, $CTA_TUPLE_PROTO, $CTA_PROTO_NUM) != $IPPROTO_UDP;
		my ($source, $destination) = $family == $AF_INET ? ($CTA_IP_V4_SRC, $CTA_IP_V4_DST) : ($CTA_IP_V6_SRC, $CTA_IP_V6_DST);
		$each->(\%flow, $family,
			address(dig($out, $CTA_TUPLE_IP, $destination)), unpack('n', dig($out, $CTA_TUPLE_PROTO, $CTA_PROTO_DST_PORT)),
			address(dig($back, $CTA_TUPLE_IP, $source)), unpack('n', dig($back, $CTA_TUPLE_PROTO, $CTA_PROTO_SRC_PORT)));
	});
}

# A key is an address (not for a node port), a protocol and a port, each padded to four bytes.
sub print_udp_keys {
	my ($family, $table, $map) = @_;
	list($NFTABLES | $NFT_MSG_GETSETELEM, $family, text($NFTA_TABLE_NAME, $table) . text($NFTA_SET_ELEM_LIST_SET, $map), sub {
		for my $element (items(dig($_[0], $NFTA_SET_ELEM_LIST_ELEMENTS))) {
			next if index($element, pack 'C x3', $IPPROTO_UDP) < 0;
			my $key = dig($element, $NFTA_SET_ELEM_KEY, $NFTA_DATA_VALUE);
			my ($address, $protocol, $port) = unpack 'a' . (length($key) - 8) . ' C x3 n', $key;
			print $address eq '' ? '' : address($address) . ' . ', "udp . $port\n" if $protocol == $IPPROTO_UDP;
		}
	});
}

sub list_nftables {
	my ($detail, $large, @tables) = @_;
	list($NFTABLES | $NFT_MSG_GETTABLE, 0, '', sub {
		push @tables, [$_[1], name(dig($_[0], $NFTA_TABLE_NAME)), unpack 'N', dig($_[0], $NFTA_TABLE_USE)];
	}) or return;
	print "= nftables\n";
	for (@tables) {
		my ($family, $table, $chains) = @$_;
		my $ip = {$AF_INET, 'ip', $AF_INET6, 'ip6'}->{$family} or next;
		print "large ${ip}tables\n" if $table eq 'nat' && $chains >= $large;
		next if $table ne 'kube-proxy' && $table ne 'kpmigrate-bridge';
		print "table $ip $table\n";
		next if !$detail;
		print_udp_keys($family, $table, $_) for 'service-ips', 'service-nodeports';
	}
}

sub print_member {
	my ($set, %member) = @_;
	my %protocol_name = reverse %protocol;
	my $entry = unpack 'n', $member{$IPSET_ATTR_PORT};
	$entry = address(items($member{$IPSET_ATTR_IP})) . ",$protocol_name{ord $member{$IPSET_ATTR_PROTO}}:$entry" if $member{$IPSET_ATTR_IP};
	$entry .= ',' . address(items($member{$IPSET_ATTR_IP2})) if $member{$IPSET_ATTR_IP2};
	$entry .= '/' . ord $member{$IPSET_ATTR_CIDR2} if defined $member{$IPSET_ATTR_CIDR2};
	print "add $set $entry\n";
}

sub list_ipsets {
	my ($detail) = @_;
	print "= ipsets\n";
	for my $set (kube_sets()) {
		print "create $set\n";
		next unless $set =~ /CLUSTER-IP|EXTERNAL-IP|LOAD-BALANCER|NODE-PORT/ || $set =~ /LOOP-BACK/ && $detail == 3;
		list($IPSET | $IPSET_CMD_LIST, $AF_INET, ipset(text($IPSET_ATTR_SETNAME, $set)), sub {
			print_member($set, attrs($_)) for items(dig($_[0], $IPSET_ATTR_ADT));
		});
	}
}

my %list = (
	nftables => \&list_nftables,
	ipsets => \&list_ipsets,
	nfacct => sub { print "= nfacct\n", map { "$_\n" } counters() },
	conntrack => sub {
		print "= conntrack\n";
		udp_flows(sub { printf "src=- dst=%s dport=%d src=%s sport=%d\n", @_[2 .. 5] });
	},
);

sub exists_in_nftables {
	my ($family, $table, $chain) = @_;
	my ($get, $body) = ($NFT_MSG_GETTABLE, text($NFTA_TABLE_NAME, $table));
	($get, $body) = ($NFT_MSG_GETCHAIN, $body . text($NFTA_CHAIN_NAME, $chain)) if $chain;
	ask(message($NFTABLES | $get, $NLM_F_ACK, $family, $body), sub { });
}

sub glance {
	my ($subsystems, $names) = @_;
	if ($subsystems =~ /nf_tables/) {
		for my $name (split ' ', $names) {
			exit 1 if grep { exists_in_nftables($_, split '/', $name) } $AF_INET, $AF_INET6;
		}
	}
	exit 1 if $subsystems =~ /ip_set/ && kube_sets();
	exit 1 if $subsystems =~ /acct/ && counters();
}

sub print_chains {
	my %chains = chain_names($family{$_[0]});
	print "*$_\n", map({ ":$_\n" } @{$chains{$_}}), "COMMIT\n" for sort keys %chains;
}

sub print_links {
	my ($families, $links) = @_;
	for my $family (split ' ', $families) {
		for (split ' ', $links) {
			my ($table, $chain, $target) = split '/';
			my $state = 'missing';
			list_rules($family{$family}, $table, $chain, sub {
				return if index(dig($_[0], $NFTA_RULE_EXPRESSIONS), $target) < 0;
				$state = 'present';
				'enough';
			});
			print "rules $family $state $chain $target\n";
		}
	}
}

# The kernel lets go of a deleted rule's sets and counters a moment after the transaction.
sub when_free {
	for (1 .. 60) {
		my $error = call($NETLINK_NETFILTER, $_[0]);
		return $error if $error != $EBUSY && $error != $IPSET_ERR_BUSY;
		select undef, undef, undef, 0.05;
	}
	$EBUSY;
}

my $ipvs;

sub delete_server {
	my ($protocol, $address, $port) = @_;
	$ipvs or call($NETLINK_GENERIC, message($GENL_ID_CTRL, $NLM_F_ACK, $CTRL_CMD_GETFAMILY, text($CTRL_ATTR_FAMILY_NAME, 'IPVS')),
		sub { $ipvs = unpack 'S', dig($_[0], $CTRL_ATTR_FAMILY_ID) });
	$ipvs or return $EOPNOTSUPP;
	my $server = attr($IPVS_SVC_ATTR_AF, pack 'S', $address =~ /:/ ? $AF_INET6 : $AF_INET)
		. attr($IPVS_SVC_ATTR_PROTOCOL, pack 'S', $protocol{$protocol})
		. attr($IPVS_SVC_ATTR_ADDR, pack 'a16', packed($address))
		. attr($IPVS_SVC_ATTR_PORT, pack 'n', $port);
	call($NETLINK_GENERIC, message($ipvs, $NLM_F_ACK, $IPVS_CMD_DEL_SERVICE, attr($IPVS_CMD_ATTR_SERVICE, $server)));
}

my %delete = (
	nftable => sub {
		call($NETLINK_NETFILTER, batch(message($NFTABLES | $NFT_MSG_DELTABLE, $NLM_F_ACK, $family{$_[0]}, text($NFTA_TABLE_NAME, $_[1]))));
	},
	set => sub { when_free(message($IPSET | $IPSET_CMD_DESTROY, $NLM_F_ACK, $AF_INET, ipset(text($IPSET_ATTR_SETNAME, $_[0])))) },
	counter => sub { when_free(message($NFACCT | $NFNL_MSG_ACCT_DEL, $NLM_F_ACK, 0, text($NFACCT_NAME, $_[0]))) },
	server => \&delete_server,
);

sub delete_all {
	my ($status, %destinations, @stale);
	my $check = sub {
		my ($error, $what) = @_;
		return if grep { $error == $_ } 0, $ENOENT, $ESRCH;
		($!, $status) = ($error, 1);
		warn "deleting $what: $!\n";
	};
	while (my $line = <STDIN>) {
		my ($kind, @words) = split ' ', $line;
		if ($kind eq 'flow') {
			$destinations{"@words"} = 1;
		} else {
			$check->($delete{$kind}->(@words), "$kind @words");
		}
	}
	%destinations and udp_flows(sub {
		my ($flow, $family, $address, $port) = @_;
		return if !$destinations{"$address $port"};
		my $key = attr($CTA_TUPLE_ORIG | $NLA_F_NESTED, $flow->{$CTA_TUPLE_ORIG});
		$key .= attr($CTA_ZONE, $flow->{$CTA_ZONE}) if $flow->{$CTA_ZONE};
		push @stale, message($CONNTRACK | $IPCTNL_MSG_CT_DELETE, $NLM_F_ACK, $family, $key);
	});
	$check->(call($NETLINK_NETFILTER, $_), 'a UDP conntrack entry') for @stale;
	exit $status;
}

my %commands = (chains => \&print_chains, links => \&print_links, delete => \&delete_all);
$commands{list} = sub {
	my ($detail, $large, @subjects) = @_;
	$list{$_}->($detail, $large) for @subjects;
};

my $command = shift;
if ($command eq 'glance') {
	glance(splice @ARGV, 0, 2);
	$command = shift;
}
# bulk.pl continues this file with commands of its own.
$commands{$command}->(@ARGV) if $commands{$command};
