# Continues netlink.pl. iptables-nft takes time quadratic in a table's chains, and so does the kernel's dump of a whole
# table, so large tables are read and deleted chain by chain here. After any failure, iptables itself does the job.
# Input: one of these commands as arguments, where COMMAND is iptables or ip6tables, and MULTI... are the words that
# start xtables-nft-multi.
#   outline COMMAND OWNED MULTI...  Prints what iptables-save would, but a count in place of a Service's or an
#                                   endpoint's rules, and nothing of a foreign chain that uses nothing of kube-proxy's.
#   prune COMMAND MULTI...          Applies input for iptables-restore --noflush that only deletes.
my $MAX_LISTED_CHAINS = 64;
my ($xtables, @multi);

sub generation {
	my $id;
	ask(message($NFTABLES | $NFT_MSG_GETGEN, $NLM_F_ACK, 0, ''), sub { $id = dig($_[0], $NFTA_GEN_ID) })
		or die "nf_tables does not answer\n";
	$id;
}

sub rules { list_rules($family{$xtables}, @_) or die "cannot list chain $_[1]\n" }

sub output {
	local $ENV{PATH} = @multi > 1 ? '/usr/sbin:/usr/bin:/sbin:/bin' : $ENV{PATH};
	open my $pipe, '-|', @multi, @_ or die "cannot start @multi: $!\n";
	my @lines = <$pipe>;
	close $pipe or die "@_ failed\n";
	@lines;
}

sub printed_rules {
	my ($table, $chain) = @_;
	grep /^-A /, output($xtables, '-t', $table, '-S', $chain);
}

sub steady_chain_names {
	for (1 .. 5) {
		my $before = generation();
		my %chains = chain_names($family{$xtables});
		return %chains if generation() eq $before;
	}
	die "the chains keep changing\n";
}

sub outline {
	my %ours = map { $_ => 1 } split ' ', $_[0];
	my %chains = steady_chain_names();
	my ($declarations, @listed);
	for my $chain (@{$chains{nat}}) {
		if ($chain =~ /^(.*)[A-Z2-7]{16}\z/ && $ours{"nat/$1*"}) {
			my $count = 0;
			rules('nat', $chain, sub { $count++ });
			$declarations .= ":$chain - $count\n";
		} elsif ($ours{"nat/$chain"}) {
			$declarations .= ":$chain -\n";
			push @listed, $chain;
		} else {
			# A rule names an ipset by its number only, so any use of one counts.
			my $uses_ours;
			rules('nat', $chain, sub { $uses_ours ||= dig($_[0], $NFTA_RULE_EXPRESSIONS) =~ /KUBE-|KPMIG-|set\0|nfacct\0/ });
			push @listed, $chain if $uses_ours;
		}
	}
	@listed <= $MAX_LISTED_CHAINS or die "too many chains to list one by one\n";
	my @rules = map { printed_rules('nat', $_) } @listed;
	my @other_tables = map { output("$xtables-save", '-t', $_) } grep { $chains{$_} } qw(filter mangle raw security);
	print "*nat\n", $declarations, @rules, "COMMIT\n", @other_tables;
}

# Returns the handles of a chain's rules, by the line that iptables prints for each.
sub handles_by_line {
	my ($table, $chain) = @_;
	my (@handles, %by_line);
	rules($table, $chain, sub { push @handles, dig($_[0], $NFTA_RULE_HANDLE) });
	my @lines = printed_rules($table, $chain);
	@lines == @handles or die "chain $chain has changed\n";
	push @{$by_line{$_}}, shift @handles for @lines;
	\%by_line;
}

# The kernel refuses the transaction if any rule has changed since the handles were looked up, or if a chain is in use.
sub prune {
	my ($table, @requests, %handles);
	my $generation = generation();
	while (my $line = <STDIN>) {
		if ($line =~ /^\*(\S+)$/) {
			$table = $1;
		} elsif ($line =~ /^:(\S+) /) {
			push @requests, [$NFT_MSG_DELRULE, text($NFTA_RULE_CHAIN, $1)];
		} elsif ($line =~ /^-D ((\S+) .*)/s) {
			my ($rule, $chain) = ("-A $1", $2);
			$handles{$chain} ||= handles_by_line($table, $chain);
			my $handle = shift @{$handles{$chain}{$rule}} // die "a rule has gone from $chain\n";
			push @requests, [$NFT_MSG_DELRULE, text($NFTA_RULE_CHAIN, $chain) . attr($NFTA_RULE_HANDLE, $handle)];
		} elsif ($line =~ /^-X (\S+)$/) {
			push @requests, [$NFT_MSG_DELCHAIN, text($NFTA_CHAIN_NAME, $1)];
		} elsif ($line ne "COMMIT\n") {
			die "not a deletion: $line";
		}
	}
	my $messages;
	while (my $request = shift @requests) {
		my ($type, $body) = @$request;
		my $flags = @requests ? 0 : $NLM_F_ACK; # one answer is enough
		$messages .= message($NFTABLES | $type, $flags, $family{$xtables}, text($NFTA_TABLE_NAME, $table) . $body);
	}
	setsockopt $sockets{$NETLINK_NETFILTER}, $SOL_SOCKET, $SO_SNDBUFFORCE, pack 'i', 65536 + length $messages;
	$! = call($NETLINK_NETFILTER, batch($messages, attr($NFNL_BATCH_GENID, $generation)));
	die "the kernel refused the transaction: $!\n" if $!;
}

if ($command eq 'outline') {
	($xtables, my $owned, @multi) = @ARGV;
	outline($owned);
} elsif ($command eq 'prune') {
	($xtables, @multi) = @ARGV;
	prune();
}
