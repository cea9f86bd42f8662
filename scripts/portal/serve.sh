# Starts the portal on the lab's login host. It needs lab.sh.
scripts=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")

# serve NAME COMMAND...: on the login host, until the lab is taken down.
serve() { on login setsid -f "${@:2}" </dev/null >"$(lab dir)/log/login.$1" 2>&1; }

# serve_portal [LINE]: with one more line in its table.
serve_portal() {
    on login openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=login -keyout /etc/muster/key -out /etc/muster/cert 2>/dev/null
    printf '%s\n' '' '[portal]' 'url = "https://login:8443"' 'tls_cert = "/etc/muster/cert"' 'tls_key = "/etc/muster/key"' "${1-}" \
        >>"$files/etc/muster.toml"
    on head scontrol reconfigure
    serve portal muster portal serve
    eventually on login curl --silent --insecure https://login:8443
}
