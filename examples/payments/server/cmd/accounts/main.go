// Command accounts is the account service.
package main

import (
	"fmt"
	"log"
	"os"

	"sealane/examples/payments/internal/accounts"
	"sealane/examples/payments/internal/peers"
	"sealane/examples/payments/internal/web"
)

const usage = `usage: accounts serve DATABASE PEERS_FOLDER SOCKET INTERNAL_SOCKET
       accounts add-merchant DATABASE USERNAME NAME`

func main() {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 5 && args[0] == "serve":
		err = serve(args[1], peers.Folder(args[2]), args[3], args[4])
	case len(args) == 4 && args[0] == "add-merchant":
		err = addMerchant(args[1], args[2], args[3])
	default:
		fmt.Fprintln(os.Stderr, usage)
		os.Exit(2)
	}
	if err != nil {
		log.Fatal("accounts: ", err)
	}
}

func serve(database string, folder peers.Folder, socket, internalSocket string) error {
	// The sockets come first, so that a second copy stops before it touches the peers.
	public, err := web.Listen(socket)
	if err != nil {
		return err
	}
	defer public.Close()
	internal, err := web.Listen(internalSocket)
	if err != nil {
		return err
	}
	defer internal.Close()
	service, err := accounts.Open(database)
	if err != nil {
		return err
	}
	defer service.Close()
	if err := service.TakeOver(folder); err != nil {
		return err
	}
	return web.Serve(
		web.Site{Listener: public, Handler: service.Public()},
		web.Site{Listener: internal, Handler: service.Internal()},
	)
}

func addMerchant(database, username, name string) error {
	if _, err := os.Stat(database); err != nil {
		return err
	}
	service, err := accounts.Open(database)
	if err != nil {
		return err
	}
	defer service.Close()
	_, err = service.AddMerchant(username, name)
	return err
}
