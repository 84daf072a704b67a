"""Counts the answers to 200 POSTs and a GET on one connection, without TLS and with it."""

import collections
import http.client

for kind in (http.client.HTTPConnection, http.client.HTTPSConnection):
    connection = kind("site.test")
    connection.connect()
    connection.auto_open = 0
    statuses = collections.Counter()
    for method, body in [("POST", b"x" * 2000)] * 200 + [("GET", None)]:
        connection.request(method, "/", body)
        response = connection.getresponse()
        response.read()
        statuses[response.status] += 1
    print(dict(statuses))
