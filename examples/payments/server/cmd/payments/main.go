// Command payments is the payment service.
package main

import (
	"fmt"
	"log"
	"os"
	"strings"

	"sealane/examples/payments/internal/directory"
	"sealane/examples/payments/internal/ledger"
	"sealane/examples/payments/internal/payments"
	"sealane/examples/payments/internal/web"
)

const usage = `usage: payments serve DATABASE SOCKET ACCOUNTS_INTERNAL_SOCKET
       payments audit DATABASE`

func main() {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 4 && args[0] == "serve":
		err = serve(args[1], args[2], args[3])
	case len(args) == 2 && args[0] == "audit":
		err = audit(args[1])
	default:
		fmt.Fprintln(os.Stderr, usage)
		os.Exit(2)
	}
	if err != nil {
		log.Fatal("payments: ", err)
	}
}

func serve(database, socket, accountsSocket string) error {
	listener, err := web.Listen(socket)
	if err != nil {
		return err
	}
	defer listener.Close()
	books, err := ledger.Open(database)
	if err != nil {
		return err
	}
	defer books.Close()
	return web.Serve(web.Site{Listener: listener, Handler: payments.API(books, directory.NewClient(accountsSocket))})
}

func audit(database string) error {
	report, err := ledger.Audit(database)
	if err != nil {
		return err
	}
	if len(report.Faults) > 0 {
		return fmt.Errorf("the ledger is not sound:\n%s", strings.Join(report.Faults, "\n"))
	}
	fmt.Printf("%d transactions. The ledger sums to zero, and every balance matches its entries.\n", report.Transactions)
	return nil
}
