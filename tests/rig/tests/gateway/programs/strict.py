"""Fetches a page with the checks that Python makes by default since 3.13."""

import ssl
from urllib.request import urlopen

context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
print(urlopen("https://site.test/", context=context).read().decode(), end="")
