# shellcheck shell=bash
# What docs/team.md takes for granted: an unpacked release, a name with its certificate, and a model's key.
install -D "$CAISSON_BIN" /scratch/release/caisson
cp -r docs /scratch/release
cd /scratch/release || exit
echo 127.0.0.1 sandboxes.example.com >>/etc/hosts
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout privkey.pem -out fullchain.pem \
    -subj /CN=sandboxes -addext subjectAltName=DNS:sandboxes.example.com -addext basicConstraints=CA:FALSE 2>/dev/null
export SSL_CERT_FILE=$PWD/fullchain.pem ANTHROPIC_API_KEY=sk-ant-4f9a2c71e8b3
