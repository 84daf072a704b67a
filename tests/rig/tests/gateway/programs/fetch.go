// Fetches a greeting, then sends a download back while it is still arriving.
package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
)

func must(response *http.Response, err error) *http.Response {
	if err != nil {
		panic(err)
	}
	return response
}

func main() {
	greeting := must(http.Get("https://api.test/"))
	fmt.Print(greeting.Proto, " ")
	io.Copy(os.Stdout, greeting.Body)
	download := must(http.Get("https://api.test/bytes/3000000"))
	io.Copy(os.Stdout, must(http.Post("https://api.test/sink", "text/plain", download.Body)).Body)
}
