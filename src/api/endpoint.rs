//! A member's client address, read as people type it.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr},
};

use url::Url;

use super::names::CLIENT_PORT;

const MAX_ENDPOINTS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    Ip(IpAddr),
    Name(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    pub tls: bool,
    pub host: Host,
    pub port: u16,
}

impl Endpoint {
    /// `tls` decides the scheme when the text has none. Errors never repeat the text, which may hold a password.
    pub fn parse(text: &str, tls: bool) -> Result<Self, &'static str> {
        let text = text.trim().to_lowercase();
        let (tls, rest) = match text.split_once("://") {
            None => (tls, text.as_str()),
            Some(("http", rest)) => (false, rest),
            Some(("https", rest)) => (true, rest),
            Some(_) => return Err("the scheme must be http or https"),
        };
        let rest = rest.trim_end_matches('/');
        if rest.contains('@') {
            return Err("put the user name and password in credentialsSecret");
        }
        if rest.contains(['/', '?', '#', '\\']) {
            return Err("give only the host and port, with no path");
        }
        if let Ok(ip) = rest.parse::<Ipv6Addr>() {
            return Ok(Self { tls, host: Host::Ip(ip.to_canonical()), port: CLIENT_PORT });
        }
        // Under http or https, the parser would drop an explicit port 80 or 443.
        let port = Url::parse(&format!("tcp://{rest}")).map(|url| url.port());
        let url = Url::parse(&format!("http://{rest}"));
        let host = match url.as_ref().ok().and_then(Url::host) {
            Some(url::Host::Ipv4(ip)) => Some(Host::Ip(ip.into())),
            Some(url::Host::Ipv6(ip)) => Some(Host::Ip(ip.to_canonical())),
            Some(url::Host::Domain(name)) if is_dns_name(name) => Some(Host::Name(name.to_owned())),
            _ => None,
        };
        match (host, port) {
            (Some(host), Ok(port)) if port != Some(0) => Ok(Self { tls, host, port: port.unwrap_or(CLIENT_PORT) }),
            _ => Err("expected a host and an optional port, such as etcd.example.com:2379 or [fd00::1]:2379"),
        }
    }

    /// An item may be a whole list, as etcdctl's `--endpoints` takes it. An error continues the name of the field.
    pub fn parse_all(items: &[String], tls: bool) -> Result<Vec<Self>, String> {
        let mut all = Vec::new();
        for (at, item) in items.iter().enumerate() {
            for text in item.split(',').filter(|text| !text.trim().is_empty()) {
                let endpoint = Self::parse(text, tls).map_err(|why| format!("[{at}]: {why}"))?;
                if !all.contains(&endpoint) {
                    all.push(endpoint);
                }
                if all.len() > MAX_ENDPOINTS {
                    return Err(format!(": give at most {MAX_ENDPOINTS} addresses"));
                }
            }
        }
        if all.is_empty() { Err(": give at least one address".into()) } else { Ok(all) }
    }

    /// Whether the address only means something on the member's own machine.
    pub fn is_local(&self) -> bool {
        match &self.host {
            Host::Ip(ip) => ip.is_loopback() || ip.is_unspecified(),
            Host::Name(name) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        }
    }
}

fn is_dns_name(name: &str) -> bool {
    name.len() <= 253 && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(IpAddr::V6(ip)) => write!(f, "[{ip}]"),
            Self::Ip(ip) => ip.fmt(f),
            Self::Name(name) => f.write_str(name),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}:{}", if self.tls { "https" } else { "http" }, self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_addresses_as_people_type_them() {
        for (typed, clean) in [
            ("etcd.example.com", "https://etcd.example.com:2379"),
            (" HTTP://Etcd.Example.COM:4001/ ", "http://etcd.example.com:4001"),
            ("https://etcd.example.com:443", "https://etcd.example.com:443"),
            ("http://10.0.0.1:80", "http://10.0.0.1:80"),
            ("10.0.0.1", "https://10.0.0.1:2379"),
            ("FD00::1", "https://[fd00::1]:2379"),
            ("http://[fd00:0::1]:12379/", "http://[fd00::1]:12379"),
            ("[::ffff:10.0.0.1]", "https://10.0.0.1:2379"),
        ] {
            assert_eq!(Endpoint::parse(typed, true).map(|e| e.to_string()).as_deref(), Ok(clean));
        }
    }

    #[test]
    fn refusals_name_the_cause() {
        for (typed, cause) in [
            ("unix:///run/etcd.sock", "scheme"),
            ("root:secret@etcd", "credentialsSecret"),
            ("etcd:2379/v3", "no path"),
            ("etcd:99999", "optional port"),
            ("etcd:0", "optional port"),
            ("two words", "optional port"),
            ("", "optional port"),
        ] {
            assert!(Endpoint::parse(typed, false).unwrap_err().contains(cause), "{typed}");
        }
    }

    #[test]
    fn knows_addresses_that_only_work_on_the_member() {
        for (typed, local) in [("localhost", true), ("127.0.0.2", true), ("0.0.0.0", true), ("::", true), ("db", false)]
        {
            assert_eq!(Endpoint::parse(typed, false).unwrap().is_local(), local, "{typed}");
        }
    }
}
