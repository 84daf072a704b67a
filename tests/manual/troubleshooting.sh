# shellcheck shell=bash
# What docs/troubleshooting.md takes for granted: a daemon, a sandbox, a secret, a key, and a server that it does not trust.
echo 'allow = ["example.com"]' >policy.toml
printf '[upstream.hosts]\n"api.test" = "127.0.0.1"\n' >caisson.toml
openssl req -x509 -newkey rsa:2048 -nodes -keyout api.key -out api.crt -subj /CN=api.test 2>/dev/null
openssl s_server -quiet -www -accept 127.0.0.1:8443 -cert api.crt -key api.key &>/dev/null &
caisson serve --config caisson.toml 2>daemon.log &
until caisson ls &>/dev/null; do kill -0 $! && sleep 1 || exit; done
caisson create job --memory-mib 128 --allow api.test:8443 >/dev/null
echo sk-live-4f9a2c71e8b3 | caisson secret set demo --host api.test
TOKEN=$(caisson key create --sandboxes 0 --allow api.test)
export TOKEN
