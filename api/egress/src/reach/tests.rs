//! The decision alone: nothing here opens a socket.

use super::*;

const OWN: &str = "93.184.216.1 2606:2800::1";

fn judge(ip: &str, port: u16, private: bool) -> Result<(), Refusal> {
    let own = OWN.split(' ').map(|ip| ip.parse().unwrap()).collect();
    let host = HostNetwork { own, daemon_ports: vec![7575], ..HostNetwork::default() };
    host.judge(None, SocketAddr::new(ip.parse().unwrap(), port), private).map(drop)
}

/// Each address, and for IPv4 also its mapped, NAT64 and 6to4 forms.
fn in_every_form(addresses: &str) -> Vec<String> {
    let forms = |ip: &str| match ip.parse::<Ipv4Addr>().map(|ip| ip.octets()) {
        Ok([a, b, c, d]) => vec![
            ip.to_owned(),
            format!("::ffff:{ip}"),
            format!("64:ff9b::{ip}"),
            format!("2002:{a:x}{b:02x}:{c:x}{d:02x}::1"),
        ],
        Err(_) => vec![ip.to_owned()],
    };
    addresses.split_whitespace().flat_map(forms).collect()
}

#[test]
fn public_addresses_pass_also_at_the_edges_of_private_ranges_and_on_the_daemons_port() {
    let public = "1.0.0.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255
        128.0.0.0 169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 192.167.255.255 192.169.0.0
        198.17.255.255 198.20.0.0 223.255.255.255 2001:200::1 2606:2800::2 2a00::1";
    for ip in in_every_form(public) {
        assert_eq!((judge(&ip, 443, false), judge(&ip, 7575, false)), (Ok(()), Ok(())), "{ip}");
    }
}

#[test]
fn an_address_that_is_not_global_needs_private() {
    let private = "0.0.0.1 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 168.63.129.16
        172.16.0.0 172.31.255.255 192.0.0.192 192.0.2.1 192.88.99.1 192.168.255.255 198.18.0.0
        198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255
        fc00::1 fdff::1 fec0::1 ff02::1 100::1 2001:db8::1 3fff::1 5f00::1 2001::1
        64:ff9b:1::1.0.0.1 ::1.0.0.1 ::ffff:0:1.0.0.1";
    for ip in in_every_form(private) {
        assert_eq!(judge(&ip, 443, false), Err(Refusal::NotGlobal), "{ip}");
        assert_eq!(judge(&ip, 443, true), Ok(()), "{ip}");
    }
}

#[test]
fn the_hosts_own_addresses_need_private_and_the_daemons_port_on_them_is_never_reached() {
    for ip in in_every_form(&format!("127.0.0.1 127.255.0.9 0.0.0.0 ::1 :: {OWN}")) {
        assert_eq!(judge(&ip, 443, false), Err(Refusal::Own), "{ip}");
        assert_eq!(judge(&ip, 443, true), Ok(()), "{ip}");
        assert_eq!(judge(&ip, 7575, true), Err(Refusal::Daemon), "{ip}");
    }
}

#[test]
fn link_local_and_metadata_addresses_are_never_reached() {
    let never = "169.254.0.0 169.254.169.254 169.254.255.255 100.100.100.200 fe80::1 febf::1
        fd00:ec2::254 fd20:ce::254 ::169.254.169.254 ::ffff:0:169.254.169.254
        64:ff9b:1::169.254.169.254 2001::5601:5601";
    for ip in in_every_form(never) {
        assert_eq!(judge(&ip, 80, true), Err(Refusal::LinkLocal), "{ip}");
    }
}
