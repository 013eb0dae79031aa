# Stands in for nft, ipset, nfacct, conntrack and ipvsadm, and prints what they would. It loads no module, so that
# perl-base is enough. The numbers are those of the kernel's headers in include/uapi/linux.
my ($NETFILTER, $GENERIC) = (12, 16);
my ($CONNTRACK, $IPSET, $NFACCT, $NFTABLES) = (1 << 8, 6 << 8, 7 << 8, 10 << 8);
my ($REQUEST, $ACK, $DUMP) = (1, 5, 0x301);
my ($ENOENT, $ESRCH, $EBUSY, $EINVAL, $EOPNOTSUPP, $SET_IN_USE) = (2, 3, 16, 22, 95, 4100);
my %family = (ip => 2, ip6 => 10, iptables => 2, ip6tables => 10);
my %protocol = (tcp => 6, udp => 17, sctp => 132);
my %sockets;

sub attr { pack 'S S a* x!4', 4 + length $_[1], @_ }
sub text { attr($_[0], "$_[1]\0") }
sub name { unpack 'Z*', $_[0] }

# Returns types and values in turn.
sub attrs {
	my ($data, $at, @found) = ($_[0], 0);
	while ($at + 4 <= length $data) {
		my ($size, $type) = unpack 'S S', substr $data, $at, 4;
		last if $size < 4;
		push @found, $type & 0x3fff, substr $data, $at + 4, $size - 4;
		$at += ($size + 3) & ~3;
	}
	@found;
}
sub items { my $i; grep { $i++ % 2 } attrs($_[0]) }
sub dig { my $data = shift; $data = {attrs($data)}->{$_} for @_; $data }

sub address { length $_[0] == 4 ? join '.', unpack 'C4', $_[0] : join ':', unpack '(H4)8', $_[0] }
sub packed { $_[0] =~ /:/ ? pack '(H4)8', split /:/, $_[0] : pack 'C4', split /\./, $_[0] }

# The byte after the header is a family for netfilter, and a command for generic netlink.
sub message {
	my ($type, $flags, $first, $body, $subsystem) = @_;
	pack('L S S L L C C n', 20 + length $body, $type, $flags, 1, 0, $first, 0, $subsystem) . $body;
}

# Sends a request, hands each reply to a function, and returns the error number.
sub call {
	my ($bus, $request, $each) = @_;
	$sockets{$bus} or socket $sockets{$bus}, 16, 3, $bus or die "netlink: $!\n";
	send $sockets{$bus}, $request, 0 or die "netlink: $!\n";
	while (defined recv $sockets{$bus}, my $data, 65536, 0) {
		for (my $at = 0; $at < length $data;) {
			my ($size, $type, $error) = unpack 'L S x10 l', substr $data, $at, 20;
			return -$error if $type == 2 || $type == 3;
			$each->(substr($data, $at + 20, $size - 20), ord substr $data, $at + 16, 1);
			$at += ($size + 3) & ~3;
		}
	}
	die "netlink: $!\n";
}

# Returns false where the kernel lacks the subsystem or the object.
sub list {
	my ($type, $family, $body, $each) = @_;
	my $error = call($NETFILTER, message($type, $DUMP, $family, $body), $each) or return 1;
	return 0 if grep { $error == $_ } $ENOENT, $EINVAL, $EOPNOTSUPP;
	$! = $error;
	die "netlink: $!\n";
}

sub ipset { attr(1, "\6") . $_[0] }

sub udp_flows {
	my ($each, $udp) = ($_[0], pack 'S S C', 5, 1, 17);
	list($CONNTRACK | 1, 0, '', sub {
		return if index($_[0], $udp) < 0;
		my %flow = attrs($_[0]);
		return if dig($flow{1}, 2, 1) ne "\21";
		my $v6 = $_[1] == 10 ? 2 : 0;
		$each->(\%flow, $_[1], address(dig($flow{1}, 1, 2 + $v6)), unpack('n', dig($flow{1}, 2, 3)),
			address(dig($flow{2}, 1, 1 + $v6)), unpack('n', dig($flow{2}, 2, 2)));
	});
}

my %list = (
	# On standard error it also names the families whose nat table is one for bulk.pl.
	nftables => sub {
		my ($detail, $large, @tables) = @_;
		list($NFTABLES | 1, 0, '', sub {
			push @tables, [$_[1], name(dig($_[0], 1))];
			warn 'large ', $_[1] == 2 ? 'iptables' : 'ip6tables', "\n" if $tables[-1][1] eq 'nat' && unpack('N', dig($_[0], 3)) >= $large;
		}) or return;
		print "= nftables\n";
		for (grep { "@$_" =~ /^(2|10) (kube-proxy|kpmigrate-bridge)\z/ } @tables) {
			my ($family, $table) = @$_;
			print 'table ', $family == 2 ? 'ip' : 'ip6', " $table\n";
			$detail or next;
			list($NFTABLES | 13, $family, text(1, $table) . text(2, $_), sub {
				for my $element (items(dig($_[0], 3))) {
					index($element, "\21\0\0\0") >= 0 or next;
					my $key = dig($element, 1, 1);
					my ($address, $protocol, $port) = unpack 'a' . (length($key) - 8) . ' C x3 n', $key;
					print $address eq '' ? '' : address($address) . ' . ', "udp . $port\n" if $protocol == 17;
				}
			}) for 'service-ips', 'service-nodeports';
		}
	},
	ipsets => sub {
		my (@sets, %names);
		%names = reverse %protocol;
		list($IPSET | 7, 2, ipset(attr(0x4006, pack 'N', 2)), sub { push @sets, name(dig($_[0], 2)) });
		print "= ipsets\n";
		for my $set (grep /^KUBE-/, @sets) {
			print "create $set\n";
			$set =~ /CLUSTER-IP|EXTERNAL-IP|LOAD-BALANCER|NODE-PORT/ || $set =~ /LOOP-BACK/ && $_[0] == 3 or next;
			list($IPSET | 7, 2, ipset(text(2, $set)), sub {
				for (items(dig($_[0], 8))) {
					my %member = attrs($_);
					print "add $set ", $member{1} ? address(items($member{1})) . ",$names{ord $member{7}}:" : '', unpack('n', $member{4}),
						$member{20} ? ',' . address(items($member{20})) : '', $member{21} ? '/' . ord $member{21} : '', "\n";
				}
			});
		}
	},
	nfacct => sub { print "= nfacct\n"; list($NFACCT | 1, 0, '', sub { print name(dig($_[0], 1)), "\n" }) },
	conntrack => sub { print "= conntrack\n"; udp_flows(sub { printf "src=- dst=%s dport=%d src=%s sport=%d\n", @_[2 .. 5] }) },
);

# The kernel lets go of a deleted rule's sets and counters a moment after the transaction.
sub when_free {
	my $error;
	for (1 .. 60) {
		$error = call($NETFILTER, $_[0]);
		last if $error != $EBUSY && $error != $SET_IN_USE;
		select undef, undef, undef, 0.05;
	}
	$error == $SET_IN_USE ? $EBUSY : $error;
}

my ($ipvs, %destinations);
my %delete = (
	nftable => sub {
		call($NETFILTER, message(16, $REQUEST, 0, '', 10) . message($NFTABLES | 2, $ACK, $family{$_[0]}, text(1, $_[1])) . message(17, $REQUEST, 0, '', 10));
	},
	set => sub { when_free(message($IPSET | 3, $ACK, 2, ipset(text(2, $_[0])))) },
	counter => sub { when_free(message($NFACCT | 3, $ACK, 0, text(1, $_[0]))) },
	server => sub {
		$ipvs or call($GENERIC, message(16, $ACK, 3, text(2, 'IPVS')), sub { $ipvs = unpack 'S', dig($_[0], 1) });
		$ipvs or return $EOPNOTSUPP;
		call($GENERIC, message($ipvs, $ACK, 3, attr(1, attr(1, pack 'S', $_[1] =~ /:/ ? 10 : 2) . attr(2, pack 'S', $protocol{$_[0]})
			. attr(3, pack 'a16', packed($_[1])) . attr(4, pack 'n', $_[2]))));
	},
	flow => sub { $destinations{"@_"} = 1; 0 },
);

my $command = shift;
if ($command eq 'list') {
	my @options = splice @ARGV, 0, 2;
	$list{$_}->(@options) for @ARGV;
} elsif ($command eq 'glance') {
	# Fails at the first of the named tables and chains, or at any set or counter that may be kube-proxy's.
	my ($subsystems, $names) = @ARGV;
	my $fail = sub { exit 1 };
	for ($subsystems =~ /nf_tables/ ? split ' ', $names : ()) {
		my ($table, $chain) = split '/';
		my ($get, $body) = $chain ? (4, text(1, $table) . text(3, $chain)) : (1, text(1, $table));
		call($NETFILTER, message($NFTABLES | $get, $ACK, $_, $body), $fail) for 2, 10;
	}
	$subsystems =~ /ip_set/ and list($IPSET | 7, 2, ipset(attr(0x4006, pack 'N', 2)), sub { exit 1 if name(dig($_[0], 2)) =~ /^KUBE-/ });
	$subsystems =~ /acct/ and list($NFACCT | 1, 0, '', $fail);
} elsif ($command eq 'chains') {
	my %chains;
	list($NFTABLES | 4, $family{$ARGV[0]}, '', sub { my %chain = attrs($_[0]); $chains{name($chain{1})} .= ':' . name($chain{3}) . "\n" });
	print "*$_\n$chains{$_}COMMIT\n" for keys %chains;
} elsif ($command eq 'delete') {
	my ($status, @stale);
	my $check = sub {
		return if grep { $_[0] == $_ } 0, $ENOENT, $ESRCH;
		($!, $status) = ($_[0], 1);
		warn "deleting $_[1]: $!\n";
	};
	while (my $line = <STDIN>) {
		my ($kind, @words) = split ' ', $line;
		$check->($delete{$kind}->(@words), "$kind @words");
	}
	%destinations and udp_flows(sub {
		my ($flow, $family, $address, $port) = @_;
		push @stale, message($CONNTRACK | 2, $ACK, $family, attr(0x8001, $flow->{1}) . ($flow->{18} ? attr(18, $flow->{18}) : ''))
			if $destinations{"$address $port"};
	});
	$check->(call($NETFILTER, $_), 'a UDP conntrack entry') for @stale;
	exit $status;
}
