# http_get for a host with perl. It loads no module, since Socket alone takes longer to load than all of this to run.
# Input:  URLs as arguments
# Output: as http_get in http.sh
my ($AF_INET, $AF_INET6, $SOCK_STREAM) = (2, 10, 1);
my $SECONDS_A_PAGE = 3;

# Returns the family and the struct sockaddr.
sub socket_address {
	my ($host, $port) = @_;
	$host = '127.0.0.1' if $host eq 'localhost';
	return $AF_INET, pack 'S n C4 x8', $AF_INET, $port, split /\./, $host if $host !~ /:/;
	$host =~ tr/[]//d;
	my ($front, $back) = map { [split /:/] } split /::/, $host, 2;
	my @groups = (@$front, (0) x (8 - @$front - @$back), @$back);
	return $AF_INET6, pack 'S n x4 n8 x4', $AF_INET6, $port, map { hex } @groups;
}

sub response {
	my ($host, $port, $path) = $_[0] =~ m{^http://(.*?):(\d+)(/.*)};
	my ($family, $address) = socket_address($host, $port);
	socket my $socket, $family, $SOCK_STREAM, 0 or return '';
	connect $socket, $address or return '';
	syswrite $socket, "GET $path HTTP/1.0\r\nHost: $host:$port\r\n\r\n";
	local $/;
	return scalar <$socket>;
}

socket my $trial, $AF_INET, $SOCK_STREAM, 0 or exit 1;
$SIG{ALRM} = sub { die };
$SIG{PIPE} = 'IGNORE';
for my $url (@ARGV) {
	alarm $SECONDS_A_PAGE;
	my $response = eval { response($url) };
	alarm 0;
	my ($status, $page) = $response =~ m{\AHTTP/1\.\d (\d{3}).*?\r\n\r\n(.*)}s;
	print $page, "\nhttp-status ", $status || '000', " $url\n";
}
