# Continues netlink.pl. iptables-nft takes time quadratic in a table's chains, and so does the kernel's dump of a whole
# table, so large tables are read and deleted chain by chain here. Any failure leaves the job to iptables itself.
# Arguments: iptables or ip6tables, what the command needs, and the words that start xtables-nft-multi.
my ($GETCHAIN, $DELCHAIN, $GETRULE, $DELRULE, $GETGEN) = map { $NFTABLES | $_ } 4, 5, 7, 8, 16;
my ($MAX_LISTED, $SO_SNDBUFFORCE) = (64, 32);
my ($xtables, @multi);

sub generation {
	my $id;
	call($NETFILTER, message($GETGEN, $ACK, 0, ''), sub { $id = dig($_[0], 1) }) and die;
	$id;
}

sub rules { list($GETRULE, $family{$xtables}, text(1, $_[0]) . text(2, $_[1]), $_[2]) or die }

sub output {
	local $ENV{PATH} = @multi > 1 ? '/usr/sbin:/usr/bin:/sbin:/bin' : $ENV{PATH};
	open my $pipe, '-|', @multi, @_ or die;
	my @lines = <$pipe>;
	close $pipe or die;
	@lines;
}

sub printed_rules { grep /^-A /, output($xtables, '-t', $_[0], '-S', $_[1]) }

sub chains_by_table {
	for (1 .. 5) {
		my ($before, %chains) = generation();
		list($GETCHAIN, $family{$xtables}, '', sub { my %chain = attrs($_[0]); push @{$chains{name($chain{1})}}, name($chain{3}) });
		return %chains if generation() eq $before;
	}
	die;
}

# Prints what iptables-save would, but a count in place of a Service's or an endpoint's rules, and nothing of a foreign
# chain that cannot be using anything of kube-proxy's. A rule names an ipset by number only.
if ($command eq 'outline') {
	($xtables, my $owned, @multi) = @ARGV;
	my %ours = map { $_ => 1 } split ' ', $owned;
	my %chains = chains_by_table();
	my ($out, @listed) = "*nat\n";
	for my $chain (@{$chains{nat}}) {
		my $count = 0;
		if ($chain =~ /^(.*)[A-Z2-7]{16}\z/ && $ours{"nat/$1*"}) {
			rules('nat', $chain, sub { $count++ });
			$out .= ":$chain - $count\n";
		} elsif ($ours{"nat/$chain"}) {
			$out .= ":$chain -\n";
			push @listed, $chain;
		} else {
			rules('nat', $chain, sub { $count ||= dig($_[0], 4) =~ /KUBE-|KPMIG-|set\0|nfacct\0/ });
			push @listed, $chain if $count;
		}
	}
	@listed <= $MAX_LISTED or exit 1;
	print $out, map({ printed_rules('nat', $_) } @listed), "COMMIT\n",
		map { output("$xtables-save", '-t', $_) } grep { $chains{$_} } qw(filter mangle raw security);
}

# Applies input for iptables-restore --noflush that only deletes, as one transaction. The kernel refuses it if any rule
# has changed since the handles were looked up, or if a chain is still in use.
if ($command eq 'prune') {
	($xtables, @multi) = @ARGV;
	my ($table, @requests, @rules, %handles);
	while (<STDIN>) {
		if (/^\*(\S+)$/) { $table = $1 }
		elsif (/^:(\S+) /) { push @requests, [$DELRULE, text(2, $1)] }
		elsif (/^-D ((\S+) .*)/s) { push @requests, [$DELRULE]; push @rules, [$requests[-1], $2, "-A $1"] }
		elsif (/^-X (\S+)$/) { push @requests, [$DELCHAIN, text(3, $1)] }
		elsif ($_ ne "COMMIT\n") { die }
	}
	my $generation = generation();
	for (@rules) {
		my ($request, $chain, $line) = @$_;
		$handles{$chain} ||= do {
			my (@handles, %by_line);
			rules($table, $chain, sub { push @handles, dig($_[0], 3) });
			my @lines = printed_rules($table, $chain);
			@lines == @handles or die;
			push @{$by_line{$_}}, shift @handles for @lines;
			\%by_line;
		};
		$request->[1] = text(2, $chain) . attr(3, shift @{$handles{$chain}{$line}} // die);
	}
	my ($batch, $left) = (message(16, $REQUEST, 0, attr(1, $generation), 10), scalar @requests);
	$batch .= message($_->[0], --$left ? $REQUEST : $ACK, $family{$xtables}, text(1, $table) . $_->[1]) for @requests;
	$batch .= message(17, $REQUEST, 0, '', 10);
	setsockopt $sockets{$NETFILTER}, 1, $SO_SNDBUFFORCE, pack 'i', 65536 + length $batch;
	exit(call($NETFILTER, $batch) ? 1 : 0);
}
