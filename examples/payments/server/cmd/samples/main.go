// Command samples makes the two databases with sample accounts. Their password is public: leave it out of production.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"sealane/examples/payments/internal/accounts"
	"sealane/examples/payments/internal/directory"
	"sealane/examples/payments/internal/ledger"
)

const samplePassword = "sealed-and-sound"

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: samples ACCOUNTS_DATABASE LEDGER_DATABASE")
		os.Exit(2)
	}
	users, err := addUsers(os.Args[1])
	if err == nil {
		err = addHistory(os.Args[2], users)
	}
	if err != nil {
		log.Fatal("samples: ", err)
	}
}

func addUsers(database string) (map[string]directory.User, error) {
	service, err := accounts.Open(database)
	if err != nil {
		return nil, err
	}
	defer service.Close()
	users := map[string]directory.User{}
	for username, name := range map[string]string{"demo": "Demo account", "savings": "Sample savings"} {
		if users[username], err = service.AddCustomer(context.Background(), username, name, samplePassword); err != nil {
			return nil, err
		}
	}
	merchants := map[string]string{"coffee": "Sample Coffee Bar", "books": "Sample Bookshop", "transit": "Sample Transit"}
	for username, name := range merchants {
		if users[username], err = service.AddMerchant(username, name); err != nil {
			return nil, err
		}
	}
	return users, nil
}

func addHistory(database string, users map[string]directory.User) error {
	books, err := ledger.Open(database)
	if err != nil {
		return err
	}
	defer books.Close()
	demo, savings := users["demo"], users["savings"]
	for i, order := range []ledger.Order{
		{Owner: savings, Kind: ledger.Deposit, Amount: 5000_00, Note: "Opening deposit"},
		{Owner: demo, Kind: ledger.Deposit, Amount: 1500_00, Note: "Opening deposit"},
		{Owner: demo, Kind: ledger.Payment, Other: users["transit"], Amount: 49_00, Note: "Monthly pass"},
		{Owner: demo, Kind: ledger.Transfer, Other: savings, Amount: 250_00, Note: "For a rainy day"},
		{Owner: demo, Kind: ledger.Payment, Other: users["books"], Amount: 32_90, Note: "Two paperbacks"},
		{Owner: demo, Kind: ledger.Withdrawal, Amount: 60_00, Note: "Cash"},
		{Owner: savings, Kind: ledger.Transfer, Other: demo, Amount: 120_00, Note: "Bicycle repair"},
		{Owner: demo, Kind: ledger.Payment, Other: users["coffee"], Amount: 3_80, Note: "Flat white"},
	} {
		order.Key = fmt.Sprintf("sample-%d", i)
		if _, err := books.Post(context.Background(), order); err != nil {
			return err
		}
	}
	return nil
}
