// Runs the session in a file with net/http, and prints what came back for each exchange.
package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math/rand"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"
)

type session struct {
	Origin, Address string
	Http2           bool
	Lanes           int // 0 opens all exchanges, and then reads them from the last to the first.
	Exchanges       []exchange
}

type exchange struct {
	Id, Method, Target, Trailer string
	Headers                     [][2]string
	Size                        int
	Sized, Abandoned            bool
}

type outcome map[string]any

var (
	content = make([]byte, 4<<20)
	output  = log.New(os.Stdout, "", 0)
)

func (e exchange) send(ctx context.Context, s session, over *http.Transport) (*http.Response, error) {
	request, _ := http.NewRequestWithContext(ctx, e.Method, s.Origin, nil)
	request.URL.Opaque, request.URL.RawQuery, request.URL.ForceQuery = strings.Cut(e.Target, "?")
	for _, header := range e.Headers {
		request.Header[header[0]] = append(request.Header[header[0]], header[1])
	}
	// The default names the version of HTTP.
	request.Header.Set("User-Agent", "go")
	if e.Id != "" {
		request.Header.Set("X-Id", e.Id)
	}
	if e.Size > 0 {
		request.GetBody = func() (io.ReadCloser, error) {
			return io.NopCloser(bytes.NewReader(content[:e.Size])), nil
		}
		request.Body, _ = request.GetBody()
		request.ContentLength = -1
		if e.Sized {
			request.ContentLength = int64(e.Size)
		}
	}
	if e.Trailer != "" {
		request.Trailer = http.Header{"X-Sum": {e.Trailer}}
	}
	return over.RoundTrip(request)
}

func read(response *http.Response, err error) outcome {
	if err != nil {
		return outcome{"broken": err.Error()}
	}
	defer response.Body.Close()
	digest := sha256.New()
	size, err := io.Copy(digest, response.Body)
	if err != nil {
		return outcome{"broken": err.Error()}
	}
	return outcome{
		"version": response.ProtoMajor, "status": response.StatusCode, "headers": response.Header,
		"trailers": response.Trailer, "body": fmt.Sprintf("%d %x", size, digest.Sum(nil)),
	}
}

// Gives up once the server holds the request, and asks whether the server has noticed.
func (e exchange) abandon(s session, over *http.Transport) outcome {
	await := func(event string) outcome {
		headers := [][2]string{{"X-Await", event + " " + e.Id}}
		asking := exchange{Method: "GET", Target: "/app/", Headers: headers}
		return read(asking.send(context.Background(), s, over))
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() { read(e.send(ctx, s, over)) }()
	await("held")
	cancel()
	return await("ended")
}

func (e exchange) print(result outcome) {
	result["id"] = e.Id
	line, _ := json.Marshal(result)
	output.Print(string(line))
}

func (s session) run() {
	over := &http.Transport{
		ForceAttemptHTTP2: s.Http2, DisableCompression: true, MaxIdleConnsPerHost: 1000,
		ExpectContinueTimeout: time.Hour,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("tcp", s.Address)
		},
	}
	defer over.CloseIdleConnections()
	if s.Lanes == 0 {
		for _, e := range s.Exchanges {
			response, err := e.send(context.Background(), s, over)
			defer func(e exchange) { e.print(read(response, err)) }(e)
		}
		return
	}
	queue := make(chan exchange)
	var lanes sync.WaitGroup
	for lane := 0; lane < s.Lanes; lane++ {
		lanes.Add(1)
		go func() {
			defer lanes.Done()
			for e := range queue {
				if e.Abandoned {
					e.print(e.abandon(s, over))
				} else {
					e.print(read(e.send(context.Background(), s, over)))
				}
			}
		}()
	}
	for _, e := range s.Exchanges {
		queue <- e
	}
	close(queue)
	lanes.Wait()
}

func main() {
	rand.New(rand.NewSource(2)).Read(content)
	var s session
	text, _ := os.ReadFile(os.Args[1])
	if err := json.Unmarshal(text, &s); err != nil {
		log.Fatal(err)
	}
	s.run()
}
