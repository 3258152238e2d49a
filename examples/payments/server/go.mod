module sealane/examples/payments

go 1.26.0

require (
	github.com/go-jose/go-jose/v4 v4.1.9
	github.com/go-json-experiment/json v1.27.2
	github.com/mattn/go-sqlite3 v1.14.55
	golang.org/x/crypto v0.62.0
	golang.org/x/text v0.45.0
)

require golang.org/x/sys v0.51.0 // indirect
