# Makes connections that no application sees, many at a time. It needs no module. connect.py does the same.
# Arguments: BURST TICK TIMEOUT, to start BURST tries every TICK seconds and give each TIMEOUT seconds
# Input:     lines of "PROTOCOL ADDRESS PORT", with an IPv6 address written out in full
# Output:    "answers WORD...", one for each line of input; client.go lists the words

# These numbers are the same on every architecture that Kubernetes runs on.
my ($AF_INET, $AF_INET6, $SOCK_STREAM, $SOCK_DGRAM, $SOCK_NONBLOCK) = (2, 10, 1, 2, 2048);
my ($SOL_IP, $SOL_SOCKET, $SOL_TCP, $SOL_IPV6) = (0, 1, 6, 41);
my ($SO_ERROR, $TCP_INFO, $TCP_QUICKACK, $SO_LINGER, $SO_ORIGINAL_DST) = (4, 11, 12, 13, 80);
my ($ECONNREFUSED, $EINPROGRESS) = (111, 115);
# The usual limit of open files is 1,024.
my $MOST_OPEN = 900;

my ($burst, $tick, $timeout) = @ARGV;
my @lines = <STDIN>;
my (@answers, %open);
my ($reading, $writing) = ('', '');
# Perl has no fine clock without a module, so this counts the time spent waiting. On a busy host it runs slow, which
# gives each try longer.
my $clock = 0;

# The kernel sends the held-back ACK by itself after 200 ms, so we must not be kept waiting for a core.
setpriority 0, 0, -10;
$SIG{PIPE} = 'IGNORE';

sub socket_address {
  my ($address, $port) = @_;
  return pack 'S n C4 x8', $AF_INET, $port, split /\./, $address unless $address =~ s/://g;
  return pack 'S n x4 H32 x4', $AF_INET6, $port, $address;
}

sub host_of { length $_[0] > 16 ? substr $_[0], 8, 16 : substr $_[0], 4, 4 }
sub host_and_port { host_of($_[0]) . substr $_[0], 2, 2 }
sub failure { $_[0] == $ECONNREFUSED ? 'refused' : 'silent' }

sub finish {
  my ($try, $answer) = @_;
  my $fd = fileno $try->{socket};
  $answers[$try->{index}] = $answer;
  vec($reading, $fd, 1) = 0;
  vec($writing, $fd, 1) = 0;
  delete $open{$fd};
  close $try->{socket};
}

sub start {
  my ($index) = @_;
  my ($protocol, $address, $port) = split ' ', $lines[$index];
  my $to = socket_address($address, $port);
  my $type = $protocol eq 'dns' ? $SOCK_DGRAM : $SOCK_STREAM;
  $answers[$index] = 'untried';
  socket my $socket, unpack('S', $to), $type | $SOCK_NONBLOCK, 0 or return;
  if ($protocol eq 'tcp' || $protocol eq 'sturdy') {
    # The first option holds back the handshake's last ACK, and the second closes with a reset.
    setsockopt $socket, $SOL_TCP, $TCP_QUICKACK, pack 'i', 0 or return;
    setsockopt $socket, $SOL_SOCKET, $SO_LINGER, pack 'i i', 1, 0 or return;
  }
  my $try = {index => $index, protocol => $protocol, socket => $socket, to => $to, until => $clock + $timeout};
  $open{fileno $socket} = $try;
  vec($writing, fileno $socket, 1) = 1;
  connect $socket, $to or $! == $EINPROGRESS or finish($try, failure($! + 0));
}

# where_it_went asks conntrack first, since Cilium also rewrites what getpeername says.
sub where_it_went {
  my ($try) = @_;
  my $level = length $try->{to} > 16 ? $SOL_IPV6 : $SOL_IP;
  my $far = getsockopt($try->{socket}, $level, $SO_ORIGINAL_DST) || getpeername $try->{socket} || $try->{to};
  $far = substr $far, 0, length $try->{to};
  return 'diverted' if host_and_port($far) ne host_and_port($try->{to});
  return host_of(getsockname $try->{socket}) eq host_of($far) ? 'own' : 'ok';
}

# was_sent_again reads tcpi_total_retrans. A second SYN hides the loss of the first, where the losses are to be counted.
sub was_sent_again { unpack 'x100 L', getsockopt $_[0], $SOL_TCP, $TCP_INFO }

sub connected {
  my ($try) = @_;
  my $socket = $try->{socket};
  my $error = unpack 'i', getsockopt $socket, $SOL_SOCKET, $SO_ERROR;
  return finish($try, failure($error)) if $error;
  return finish($try, 'silent') if $try->{protocol} eq 'sturdy' && was_sent_again($socket);
  if ($try->{protocol} eq 'dns') {
    # Any DNS server answers by itself when it is asked for its own name, id.server (RFC 4892).
    syswrite $socket, "kp\0\0\0\1\0\0\0\0\0\0\2id\6server\0\0\20\0\3";
  } elsif ($try->{protocol} eq 'http') {
    syswrite $socket, "GET /healthz HTTP/1.0\r\n\r\n";
  } else {
    return finish($try, where_it_went($try));
  }
  vec($writing, fileno $socket, 1) = 0;
  vec($reading, fileno $socket, 1) = 1;
}

sub answered {
  my ($try) = @_;
  sysread $try->{socket}, my $reply, 512 or return finish($try, failure($! + 0));
  return finish($try, 'ok') if $try->{protocol} eq 'dns';
  finish($try, $reply =~ m{^HTTP/\S+ (\d\d\d)} ? $1 : 'silent');
}

sub attend {
  my ($seconds) = @_;
  my ($readable, $writable) = ($reading, $writing);
  my ($found, $left) = select $readable, $writable, undef, $seconds;
  $clock += $seconds - $left;
  return if $found < 0;
  for my $fd (keys %open) {
    my $try = $open{$fd};
    if (vec $writable, $fd, 1) {
      connected($try);
    } elsif (vec $readable, $fd, 1) {
      answered($try);
    } elsif ($clock >= $try->{until}) {
      finish($try, 'silent');
    }
  }
}

my ($next, $due) = (0, 0);
while ($next < @lines || %open) {
  my $may_start = $next < @lines && keys %open < $MOST_OPEN;
  if ($may_start && $clock >= $due) {
    for (1 .. $burst) {
      start($next++) if $next < @lines;
    }
    $due = $clock + $tick;
  }
  last unless $next < @lines || %open;
  attend($may_start && $next < @lines ? $due - $clock + 1e-5 : 0.05);
}
print "answers @answers\n";
