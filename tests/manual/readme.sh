# shellcheck shell=bash
# What README.md takes for granted: api.example.com, a key for it, and the policy that the page prints.
export EXAMPLE_API_KEY=sk-live-4f9a2c71e8b3 CAISSON_CONFIG=$PWD/caisson.toml
python3 -c 'import re; print(re.search(r"(?s)cat policy.toml\n(.*?)\n[$]", open("../README.md").read())[1])' >policy.toml
printf '[upstream]\nhosts = { "api.example.com" = "127.0.0.1" }\nca_files = ["api.crt"]\n' >caisson.toml
openssl req -x509 -newkey rsa:2048 -nodes -keyout api.key -out api.crt -subj /CN=api \
    -addext subjectAltName=DNS:api.example.com -addext basicConstraints=CA:FALSE 2>/dev/null
mkdir v1
printf 'HTTP/1.0 200 OK\r\nContent-Length: 19\r\n\r\n["small", "large"]\n' >v1/models
openssl s_server -quiet -HTTP -accept 127.0.0.1:443 -cert api.crt -key api.key &>/dev/null &
