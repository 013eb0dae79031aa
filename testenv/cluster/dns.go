package cluster

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	corev1 "k8s.io/api/core/v1"
)

// DNSClusterIP is the IPv4 address of the Service kube-system/kube-dns.
const DNSClusterIP = "10.96.0.10"

func (c *Cluster) awaitDNS(ctx context.Context, node string) error {
	for _, stack := range c.Stacks() {
		err := await(ctx, "DNS on "+node, func(ctx context.Context) error { return stack.requestDNS(ctx, node) })
		if err != nil {
			return err
		}
	}
	return nil
}

// requestDNS asks for the Service web in one datagram, since a resolver would hide a loss by asking again.
func (s Stack) requestDNS(ctx context.Context, node string) error {
	recordType := dnsmessage.TypeA
	if s.Version == corev1.IPv6Protocol {
		recordType = dnsmessage.TypeAAAA
	}
	message := dnsmessage.Message{Questions: []dnsmessage.Question{
		{Name: dnsmessage.MustNewName("web.default.svc.cluster.local."), Type: recordType, Class: dnsmessage.ClassINET},
	}}
	question, err := message.Pack()
	if err != nil {
		return err
	}
	conn, err := network(node).dial(ctx, "udp", hostPort(s.DNSClusterIP, 53))
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(requestTimeout)); err != nil {
		return err
	}
	if _, err := conn.Write(question); err != nil {
		return err
	}
	answer := make([]byte, 512)
	size, err := conn.Read(answer)
	if err != nil {
		return err
	}
	if err := message.Unpack(answer[:size]); err != nil {
		return err
	}
	for _, record := range message.Answers {
		if addressIn(record).String() == s.WebClusterIP {
			return nil
		}
	}
	return fmt.Errorf("CoreDNS answered %s, without the address of web", message.RCode)
}

func addressIn(record dnsmessage.Resource) netip.Addr {
	switch body := record.Body.(type) {
	case *dnsmessage.AResource:
		return netip.AddrFrom4(body.A)
	case *dnsmessage.AAAAResource:
		return netip.AddrFrom16(body.AAAA)
	}
	return netip.Addr{}
}
