//! How each server program is configured. None needs root, or reads the machine's own settings.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use super::{Outcome, Place, Server, python_tools};
use crate::TestCa;

impl Server {
    /// nginx with TLS for `name`, HTTP/2 and gzip. It serves, and takes `PUT`s into, `DIR/www`.
    pub fn nginx(ca: &TestCa, name: &str) -> Self {
        let place = Place::new();
        fs::create_dir(place.dir.path().join("www")).unwrap();
        let (identity, port) = (place.write("identity.pem", &ca.identity(&[name])), place.port);
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid pid; error_log stderr;
            events {{ worker_connections 4096; }}
            http {{
                access_log off; {temporary} client_max_body_size 0; keepalive_requests 1000000;
                gzip on; gzip_types text/plain;
                server {{
                    listen 127.0.0.1:{port} ssl http2; root www; dav_methods PUT;
                    ssl_certificate {identity}; ssl_certificate_key {identity};
                    ssl_protocols TLSv1.2 TLSv1.3;
                }}
            }}"
        );
        let config = place.write("nginx.conf", &config);
        let dir = place.dir.path().display().to_string();
        place.start(&["nginx", "-e", "stderr", "-p", &dir, "-c", &config], "")
    }

    /// PostgreSQL, which lets the user `test` into the database `postgres`.
    pub fn postgres() -> Self {
        let versions = fs::read_dir("/usr/lib/postgresql").expect("see tests/packages.txt");
        let servers = versions.map(|version| version.unwrap().path().join("bin"));
        let bin = servers.filter(|bin| bin.join("initdb").exists()).max().unwrap();
        let place = Place::new();
        let script = format!(
            "{0}/initdb -D data -U test -A trust --no-sync --no-locale && exec {0}/postgres \
             -D data -p {1} -h 127.0.0.1 -k '' -F -c shared_buffers=1MB",
            bin.display(),
            place.port
        );
        let argv = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
        let argv = [&argv[..], &["sh", "-c", &script]].concat();
        // It refuses to run as root.
        let as_root = rustix::process::geteuid().is_root();
        if as_root {
            std::os::unix::fs::chown(&place.dir, Some(65534), Some(65534)).unwrap();
        }
        place.start(&argv[if as_root { 0 } else { 4 }..], "ready to accept connections")
    }

    /// OpenSSH's server, for the user who runs it. The private key that it accepts, and its own, is
    /// `DIR/key`. It runs `cat`, whatever is asked: no shell of this machine is offered.
    pub fn sshd() -> Self {
        let place = Place::new();
        let key = place.dir.path().join("key").display().to_string();
        Outcome::of(Command::new("ssh-keygen").args(["-qt", "ed25519", "-N", "", "-f", &key])).ok();
        let config = format!(
            "ListenAddress 127.0.0.1:{}\nHostKey {key}\nAuthorizedKeysFile {key}.pub\nPidFile none\n\
             StrictModes no\nAuthenticationMethods publickey\nDisableForwarding yes\n\
             PermitUserRC no\nForceCommand cat\n",
            place.port
        );
        let config = place.write("sshd_config", &config);
        // As root it wants a folder in /run, which only its service makes. It gets a /run of its own.
        let own_run = r#"mount -t tmpfs run /run && mkdir -m 755 /run/sshd && exec "$@""#;
        let argv = ["unshare", "--mount", "sh", "-c", own_run, "sh"];
        let prefix = if rustix::process::geteuid().is_root() { &argv[..] } else { &[] };
        place.start(&[prefix, &["/usr/sbin/sshd", "-Def", &config]].concat(), "")
    }

    /// tinyproxy, which wants this user and password, and connects to 127.0.0.1 only.
    pub fn tinyproxy(user: &str, password: &str) -> Self {
        let place = Place::new();
        let filter = place.write("filter", "^127\\.0\\.0\\.1$\n");
        let config = format!(
            "Port {}\nListen 127.0.0.1\nTimeout 600\nLogLevel Connect\nBasicAuth {user} {password}\n\
             Filter \"{filter}\"\nFilterDefaultDeny Yes\n",
            place.port
        );
        let config = place.write("tinyproxy.conf", &config);
        place.start(&["tinyproxy", "-d", "-c", &config], "")
    }

    /// squid, which wants this user and password, and as shipped refuses `CONNECT` but to port 443.
    /// It knows the name `localhost`, and connects to 127.0.0.1 only.
    pub fn squid(user: &str, password: &str) -> Self {
        let place = Place::new();
        // As root it goes on as another user.
        fs::set_permissions(&place.dir, fs::Permissions::from_mode(0o755)).unwrap();
        let hash = Outcome::of(Command::new("openssl").args(["passwd", "-apr1", password])).ok();
        let users = place.write("users", &format!("{user}:{hash}"));
        let hosts = place.write("hosts", "127.0.0.1 localhost\n");
        let config = format!(
            "http_port 127.0.0.1:{}\nvisible_hostname proxy.test\nhosts_file {hosts}
            dns_nameservers 127.0.0.1\nudp_incoming_address 127.0.0.1\npinger_enable off
            pid_filename none\ncache_log /dev/null\naccess_log none\nnetdb_filename none
            cache deny all\nshutdown_lifetime 0 seconds\nmax_filedescriptors 1024
            auth_param basic program /usr/lib/squid/basic_ncsa_auth {users}
            acl staff proxy_auth REQUIRED\nacl SSL_ports port 443\nacl here dst 127.0.0.1
            http_access deny CONNECT !SSL_ports\nhttp_access allow staff here\nhttp_access deny all\n",
            place.port
        );
        let (config, name) = (place.write("squid.conf", &config), format!("rig{}", place.port));
        place.start(&["squid", "-N", "-d1", "-n", &name, "-f", &config], "Accepting HTTP")
    }

    /// Docker's registry, with TLS for `name`, which wants this user and password. What it stores
    /// is under `store` in its folder.
    pub fn docker_registry(ca: &TestCa, name: &str, user: &str, password: &str) -> Self {
        let bcrypt = ["-e", "print crypt($ARGV[0], '$2b$04$' . '.' x 22)", password];
        let hash = Outcome::of(Command::new("perl").args(bcrypt)).ok();
        Self::docker_registry_with(ca, name, |folder| {
            let users = folder.join("users");
            fs::write(&users, format!("{user}:{hash}\n")).unwrap();
            format!("auth: {{htpasswd: {{realm: test, path: {}}}}}\n", users.display())
        })
    }

    /// The same with other lines of settings, which `settings` writes for its folder.
    pub(crate) fn docker_registry_with(
        ca: &TestCa,
        name: &str,
        settings: impl FnOnce(&Path) -> String,
    ) -> Self {
        let place = Place::new();
        let identity = place.write("identity.pem", &ca.identity(&[name]));
        let settings = settings(place.dir.path());
        let config = format!(
            "version: 0.1\nstorage: {{filesystem: {{rootdirectory: {}/store}}}}\n{settings}\
             http: {{addr: '127.0.0.1:{}', tls: {{certificate: {identity}, key: {identity}}}}}\n",
            place.dir.path().display(),
            place.port
        );
        let config = place.write("config.yml", &config);
        place.start(&["docker-registry", "serve", &config], "listening on")
    }

    /// A gRPC server with TLS for `name`. `grpc_server.py` describes its methods.
    pub fn grpc(ca: &TestCa, name: &str) -> Self {
        Self::python(ca, name, include_str!("grpc_server.py"))
    }

    /// A WebSocket server with TLS for `name`. It sends the request's `Authorization`, then echoes.
    pub fn websocket(ca: &TestCa, name: &str) -> Self {
        Self::python(ca, name, include_str!("websocket_server.py"))
    }

    /// An MCP server, a GraphQL server and two models' stand-ins, with TLS for `name`.
    /// `services.py` describes them.
    pub fn services(ca: &TestCa, name: &str) -> Self {
        Self::python(ca, name, include_str!("services.py"))
    }

    fn python(ca: &TestCa, name: &str, source: &str) -> Self {
        let place = Place::new();
        let identity = place.write("identity.pem", &ca.identity(&[name]));
        let (python, port) = (python_tools().join("python"), place.port.to_string());
        place.start(&[python.to_str().unwrap(), "-uc", source, &port, &identity], "ready")
    }
}
