// Prints the addresses of each name, or that there is no such name, by Go's own resolver.
package main

import (
	"fmt"
	"net"
	"os"
	"strings"
)

func main() {
	for _, name := range os.Args[1:] {
		addresses, err := net.LookupHost(name)
		if err == nil {
			fmt.Println(strings.Join(addresses, "\n"))
		} else if err.(*net.DNSError).IsNotFound {
			fmt.Println("no such name")
		} else {
			fmt.Println(err)
		}
	}
}
