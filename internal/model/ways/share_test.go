package ways_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/model/ways"
)

func service(name string, nodes ...string) *ways.Service {
	port := ways.Port{Protocol: "TCP", Number: 80}
	for i, node := range nodes {
		port.Endpoints = append(port.Endpoints, ways.Endpoint{Address: netip.MustParseAddrPort(fmt.Sprintf("10.244.0.%d:80", i)), Node: node})
	}
	return &ways.Service{Name: name, ClusterIPs: addresses("10.96.0.7"), Ports: []ways.Port{port}}
}

func TestEachShareHasEveryKindAndTogetherTheyHaveEveryService(t *testing.T) {
	const nodes = 40
	list := ways.List{Services: []*ways.Service{service(ways.APIService, "")}}
	for i := range 4000 {
		s := service(fmt.Sprintf("shop/s%04d", i), fmt.Sprint("w", i%nodes), "other")
		s.InternalLocal = i >= 1000 && i < 1000+nodes
		if i == 2345 {
			s.LoadBalancerIPs = addresses("192.0.2.7")
		}
		list.Services = append(list.Services, s)
	}
	shares := list.Shares(nodes)
	dealt := map[string]bool{}
	for turn := range nodes {
		node := fmt.Sprint("w", (turn+7)%nodes)
		share := shares.For(node, turn)
		require.Less(t, len(share.Services), 110)
		require.NotNil(t, share.Find(ways.APIService))
		kinds := map[ways.Kind]bool{}
		for way := range share.At(ways.Site{Node: node, Primary: addresses("10.0.0.1")}) {
			kinds[way.Kind] = true
			dealt[way.Service] = true
		}
		require.Equal(t, map[ways.Kind]bool{ways.ClusterIP: true, ways.LocalClusterIP: true, ways.LoadBalancer: true}, kinds, node)
	}
	assert.Len(t, dealt, len(list.Services))
}

func TestAWayCountsOnceAndIsProvedByAnyNode(t *testing.T) {
	nodePort := func(address string) ways.Way {
		return ways.Way{ID: ways.ID{Service: "shop/cart", Kind: ways.NodePort, To: netip.MustParseAddrPort(address)}}
	}
	var ledger ways.Ledger
	ledger.Note(nodePort("10.0.0.1:30080"), ways.NoClient, true)
	ledger.Note(nodePort("10.0.0.2:30080"), "", true)
	ledger.Note(nodePort("10.0.0.3:30080"), ways.NoClient, true)
	ledger.Note(nodePort("10.0.0.1:30081"), ways.NoEndpoint, true)
	ledger.Note(nodePort("[fd00::1]:30081"), ways.NoEndpoint, false)
	assert.Equal(t, "1 proved, 1 only predicted, 1 neither. Not proved: 2 with no ready endpoint (such as shop/cart).", ledger.Coverage().Summary("proved"))
}
