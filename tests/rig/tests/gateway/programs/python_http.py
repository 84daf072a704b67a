"""Fetches a greeting, then sends a download back as a stream, with requests and with httpx."""

import httpx
import requests

with requests.Session() as session:
    print(session.get("https://api.test/").text, end="")
    pieces = session.get("https://api.test/bytes/3000000", stream=True).iter_content(50_000)
    print(session.post("https://api.test/sink", data=pieces).text, end="")

for http2 in (False, True):
    with httpx.Client(base_url="https://api.test", http2=http2, timeout=None) as client:
        greeting = client.get("/")
        print(greeting.http_version, greeting.text, end="")
        download = client.get("/bytes/3000000")
        print(client.post("/sink", content=download.iter_bytes(50_000)).text, end="")
