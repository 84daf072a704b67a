//! The daemon's part, from the real dialer and authority. Like the real one, it judges again.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};

use caisson_egress::{Authority, Dialer, Purpose, Relays};
use caisson_netstack::{Daemon, Unavailable};
use caisson_policy::{
    Credential, CredentialRequest, DialError, GatewayConfig, HostName, Passage, Policy, Question,
    Reason, Spend, Target,
};

/// What the daemon would keep in its store, and what the test tells it.
#[derive(Default)]
pub(super) struct DaemonState {
    pub(super) config: GatewayConfig,
    pub(super) policy: Policy,
    pub(super) leased: BTreeMap<String, Spend>,
    /// From a host, or `*`, and a port, to what is dialled in their place.
    pub(super) routes: BTreeMap<(String, u16), Target>,
    pub(super) dials: Vec<Target>,
    pub(super) absent: bool,
}

pub(super) struct RigDaemon {
    pub(super) dialer: Dialer,
    pub(super) authority: Authority,
    pub(super) relays: Relays,
    pub(super) inspector: caisson_content::Inspector,
    pub(super) daemon_state: Arc<Mutex<DaemonState>>,
}

impl RigDaemon {
    fn daemon_state(&self) -> Result<MutexGuard<'_, DaemonState>, Unavailable> {
        let daemon_state = self.daemon_state.lock().unwrap();
        if daemon_state.absent {
            Err(Unavailable("no daemon is running".into()))
        } else {
            Ok(daemon_state)
        }
    }

    /// What has no route is only recorded: no test can make the rig dial beyond loopback.
    fn route(&self, target: &Target, private: bool) -> Result<Target, DialError> {
        let fault = |reason, message| DialError { reason, message };
        let mut daemon_state =
            self.daemon_state().map_err(|why| fault(Reason::DaemonUnavailable, why.0))?;
        daemon_state.dials.push(target.clone());
        daemon_state.policy.judge_dial(target, private, daemon_state.config.tainted)?;
        let hosts = [target.host.to_string(), "*".into()];
        let route =
            hosts.into_iter().find_map(|host| daemon_state.routes.get(&(host, target.port)));
        let unknown = || fault(Reason::UpstreamUnresolved, format!("nothing serves {target}"));
        route.cloned().ok_or_else(unknown)
    }
}

impl Daemon for RigDaemon {
    async fn dial(&self, target: &Target, private: bool) -> Result<(OwnedFd, String), DialError> {
        let server = self.route(target, private)?;
        let veto = |address| self.daemon_state.lock().unwrap().policy.judge_address(address);
        let passage = self.daemon_state.lock().unwrap().policy.judge_connection(target, false);
        let http = matches!(passage, Ok(Passage::Http)).then_some(&self.relays);
        let purpose = Purpose { private, for_key: false, http };
        let dialled = self.dialer.open(&server, purpose, veto).await;
        let (connection, address) = dialled.map_err(|DialError { reason, message }| {
            let message = message.replacen(&server.to_string(), &target.to_string(), 1);
            DialError { reason, message }
        })?;
        Ok((connection.into_fd().unwrap(), address))
    }

    async fn approve(&self, _: Question) -> Result<(), DialError> {
        Err(DialError { reason: Reason::NotApproved, message: "nobody answers here".into() })
    }

    async fn certificate(&self, name: &HostName) -> Result<(Vec<u8>, Vec<u8>), Unavailable> {
        let daemon_state = self.daemon_state()?;
        if !daemon_state.policy.may_certify(name, daemon_state.config.tainted) {
            return Err(Unavailable(format!("the policy allows no certificate for {name}")));
        }
        Ok(self.authority.leaf(name).unwrap())
    }

    async fn roots(&self) -> Result<Vec<Vec<u8>>, Unavailable> {
        self.daemon_state().map(|_| self.dialer.roots().to_vec())
    }

    async fn inspector(&self) -> Result<OwnedFd, Unavailable> {
        drop(self.daemon_state()?);
        Ok(self.inspector.open().await.unwrap())
    }

    /// Gives exactly what is needed, the least that the gateway must cope with.
    async fn lease(&self, account: &str, need: Spend) -> Result<Spend, Unavailable> {
        let mut daemon_state = self.daemon_state()?;
        let limit = daemon_state.policy.budgets().get(account).copied();
        let limit = limit.ok_or_else(|| Unavailable(format!("no budget is named {account:?}")))?;
        let leased = daemon_state.leased.entry(account.into()).or_default();
        let slice = Spend {
            requests: need.requests.min(limit.requests.saturating_sub(leased.requests)),
            bytes_out: need.bytes_out.min(limit.bytes_out.saturating_sub(leased.bytes_out)),
        };
        leased.requests += slice.requests;
        leased.bytes_out += slice.bytes_out;
        Ok(slice)
    }

    async fn credential(&self, _: CredentialRequest) -> Result<Credential, DialError> {
        let message = "the rig's secrets all have values".into();
        Err(DialError { reason: Reason::SecretUnavailable, message })
    }

    async fn taint(&self, _host: &HostName) -> Result<(), Unavailable> {
        self.daemon_state()?.config.tainted = true;
        Ok(())
    }
}
