// Answers each request as its X-Reply header says, and notes in the file `arrived` what came.
package main

import (
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math/rand"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"
)

type reply struct {
	Status  int
	Size    int
	Piece   int // Each is flushed.
	Sized   bool
	Headers [][2]string
	Trailer string
	Ending  string // Empty, or one of: early, close, mute, cut, hold, hold-later.
}

var (
	content = make([]byte, 4<<20)
	events  sync.Map
	arrived *log.Logger
)

func event(name string) chan struct{} {
	channel, _ := events.LoadOrStore(name, make(chan struct{}))
	return channel.(chan struct{})
}

func note(r *http.Request, reads bool) {
	id, digest, size := r.Header.Get("X-Id"), sha256.New(), int64(0)
	var err error
	if reads {
		size, err = io.Copy(digest, r.Body)
	}
	r.Header.Del("X-Id")
	line, _ := json.Marshal(map[string]any{
		"id": id, "version": r.Proto, "method": r.Method, "host": r.Host, "target": r.RequestURI,
		"headers": r.Header, "trailers": r.Trailer, "broken": err != nil,
		"body": fmt.Sprintf("%d %x", size, digest.Sum(nil)),
	})
	arrived.Print(string(line))
}

func answer(w http.ResponseWriter, r *http.Request) {
	if name := r.Header.Get("X-Await"); name != "" {
		select {
		case <-event(name):
		case <-time.After(30 * time.Second):
			w.WriteHeader(http.StatusRequestTimeout)
		}
		return
	}
	var plan reply
	if err := json.Unmarshal([]byte(r.Header.Get("X-Reply")), &plan); err != nil {
		log.Fatal(err)
	}
	id := r.Header.Get("X-Id")
	note(r, plan.Ending != "early")
	hold := func() {
		close(event("held " + id))
		<-r.Context().Done()
		close(event("ended " + id))
	}
	switch plan.Ending {
	case "mute":
		panic(http.ErrAbortHandler)
	case "hold":
		hold()
		return
	case "close":
		// In HTTP/2 this sends GOAWAY, after which Go 1.19 breaks or stalls the streams that it has
		// begun. nginx sends those.
		if r.ProtoMajor == 1 {
			w.Header().Set("Connection", "close")
		}
	}
	// Go drops it from a 304 in one version of HTTP, and nginx from a 204 in the other.
	if plan.Status != http.StatusNotModified && plan.Status != http.StatusNoContent {
		w.Header().Set("Content-Type", "application/octet-stream")
	}
	for _, header := range plan.Headers {
		w.Header().Add(header[0], header[1])
	}
	if plan.Sized {
		w.Header().Set("Content-Length", strconv.Itoa(plan.Size))
	}
	if plan.Trailer != "" {
		w.Header().Set("Trailer", "X-Sum")
	}
	w.WriteHeader(plan.Status)
	body := content[:plan.Size]
	if plan.Ending == "cut" || plan.Ending == "hold-later" {
		body = body[:len(body)/2]
	}
	if !plan.Sized {
		w.(http.Flusher).Flush()
	}
	for len(body) > plan.Piece {
		w.Write(body[:plan.Piece])
		w.(http.Flusher).Flush()
		body = body[plan.Piece:]
	}
	w.Write(body)
	switch plan.Ending {
	case "cut":
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	case "hold-later":
		w.(http.Flusher).Flush()
		hold()
	}
	if plan.Trailer != "" {
		w.Header().Set("X-Sum", plan.Trailer)
	}
}

func main() {
	rand.New(rand.NewSource(1)).Read(content)
	file, err := os.Create("arrived")
	if err != nil {
		log.Fatal(err)
	}
	arrived = log.New(file, "", 0)
	port, offer, identity := os.Args[1], os.Args[2], os.Args[3]
	server := http.Server{Addr: "127.0.0.1:" + port, Handler: http.HandlerFunc(answer)}
	fmt.Println("ready")
	switch offer {
	case "Plain":
		log.Fatal(server.ListenAndServe())
	case "Http1":
		server.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){}
	}
	log.Fatal(server.ListenAndServeTLS(identity, identity))
}
