package cluster

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

// DNSClusterIP is the address of the Service kube-system/kube-dns.
const DNSClusterIP = "10.96.0.10"

func (c *Cluster) awaitDNS(ctx context.Context, node string) error {
	return await(ctx, "DNS on "+node, func(ctx context.Context) error { return requestDNS(ctx, node) })
}

// requestDNS asks for the Service web in one datagram, since a resolver would hide a loss by asking again.
func requestDNS(ctx context.Context, node string) error {
	message := dnsmessage.Message{Questions: []dnsmessage.Question{
		{Name: dnsmessage.MustNewName("web.default.svc.cluster.local."), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET},
	}}
	question, err := message.Pack()
	if err != nil {
		return err
	}
	conn, err := network(node).dial(ctx, "udp4", DNSClusterIP+":53")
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
		if a, isAddress := record.Body.(*dnsmessage.AResource); isAddress && netip.AddrFrom4(a.A).String() == WebClusterIP {
			return nil
		}
	}
	return fmt.Errorf("CoreDNS answered %s, without the address of web", message.RCode)
}
