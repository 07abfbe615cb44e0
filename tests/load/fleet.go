package main

import (
	"context"
	"fmt"
	"net"
	"runtime/debug"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
)

const fleetPort = 12379

// standIn answers the two calls of a probe. Who it is follows from the address that was dialled: each block of four
// addresses is a cluster, whose members are the last three.
type standIn struct {
	pb.UnimplementedMaintenanceServer
	pb.UnimplementedClusterServer
}

func identity(ctx context.Context) (ip net.IP, member uint64) {
	caller, _ := peer.FromContext(ctx)
	ip = caller.LocalAddr.(*net.TCPAddr).IP.To4()
	return ip, uint64(ip[1])<<16 | uint64(ip[2])<<8 | uint64(ip[3])
}

func (standIn) Status(ctx context.Context, _ *pb.StatusRequest) (*pb.StatusResponse, error) {
	_, member := identity(ctx)
	header := &pb.ResponseHeader{ClusterId: member &^ 3, MemberId: member, Revision: time.Now().Unix()}
	return &pb.StatusResponse{Header: header, Version: "3.6.18", Leader: member&^3 + 1, DbSize: 1 << 20}, nil
}

func (standIn) MemberList(ctx context.Context, _ *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	ip, member := identity(ctx)
	reply := &pb.MemberListResponse{}
	for n := byte(1); n <= 3; n++ {
		host := net.IPv4(ip[0], ip[1], ip[2], ip[3]&^3+n)
		reply.Members = append(reply.Members, &pb.Member{
			ID: member&^3 + uint64(n), Name: fmt.Sprint("m", n),
			PeerURLs:   []string{fmt.Sprintf("https://%s:2380", host)},
			ClientURLs: []string{fmt.Sprintf("https://%s:%d", host, fleetPort)},
		})
	}
	return reply, nil
}

func fleet(certificate, key string) {
	debug.SetGCPercent(400)
	tls := grpc.Creds(must(credentials.NewServerTLSFromFile(certificate, key)))
	server := grpc.NewServer(tls, grpc.NumStreamWorkers(4), grpc.ReadBufferSize(0))
	pb.RegisterMaintenanceServer(server, standIn{})
	pb.RegisterClusterServer(server, standIn{})
	time.AfterFunc(lifetime, server.Stop)
	must(0, server.Serve(must(net.Listen("tcp4", fmt.Sprint(":", fleetPort)))))
}
