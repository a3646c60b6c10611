#!/bin/sh
# Gives the compose cluster its secrets on its first start, and leaves them alone after that.
set -eu
cd /etc/gimbal
umask 077

for name in cluster admin app metrics; do
    [ -s "$name.secret" ] || gimbal secret >"$name.secret"
done

[ -s keys.toml ] || echo "[keys.admin]
secret = \"$(cat admin.secret)\"
admin = true

[keys.app]
secret = \"$(cat app.secret)\"
send = [\"*\"]
consume = [\"*\", \"%DLQ%*\"]
groups = [\"*\"]

[keys.metrics]
secret = \"$(cat metrics.secret)\"
monitor = true" >keys.toml
