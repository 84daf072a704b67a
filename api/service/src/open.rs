//! Opens a data folder, and says whether sandboxes can run.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use caisson_egress::Dialer;
use caisson_host::{FleetConfig, HostConfig};
use caisson_keyring::Keyring;
use caisson_model::{Code, Error, Result};
use caisson_registries::Finder;

use crate::caisson::{Caisson, Shared};
use crate::caller::Caller;
use crate::config::{Accel, Config};
use crate::fleet_settings::host_name;
use crate::peers::{Change, Peers};
use crate::url_domain::UrlDomain;
use crate::{fleet, keys, rule_secrets, telemetry};

impl Caisson {
    /// Opens it for this process, whose sandboxes end with it. A daemon and other programs may be
    /// using it at the same time.
    pub async fn open(config: Config) -> Result<Self> {
        Self::open_as(config, None, false).await
    }

    /// The same, for a process that serves the API on `port`, which no guest may reach.
    pub async fn open_private(config: Config, port: u16) -> Result<Self> {
        Self::open_as(config, Some(port), false).await
    }

    /// Opens it as its one daemon, whose `port` no guest may reach, and adopts what the last one left.
    pub async fn open_daemon(config: Config, port: u16) -> Result<Self> {
        Self::open_as(config, Some(port), true).await
    }

    async fn open_as(config: Config, port: Option<u16>, is_daemon: bool) -> Result<Self> {
        let daemon_port = port.filter(|_| is_daemon);
        let dialer = match config.stand_in.clone() {
            Some(stand_in) => Dialer::confined(&config.upstream, stand_in),
            None => Dialer::new(&config.upstream),
        };
        let dialer = Arc::new(dialer.map_err(Error::invalid)?);
        // Nor may an embedding program's guests reach a daemon that shares the folder.
        let neighbour = config.daemon_url()?.and_then(|url| url.rsplit(':').next()?.parse().ok());
        port.into_iter().chain(neighbour).for_each(|port| dialer.forbid_port(port));
        let url_domain = port.map(|port| UrlDomain::new(&config.api, port)).transpose()?;
        let grants = config.load_grants()?;
        config.registries.check(&grants).map_err(Error::invalid)?;
        let mut data_dir = config.data_dir()?;
        // Only a daemon joins a fleet. Any other process keeps its records beside that one's.
        if !is_daemon && config.is_fleets()? {
            data_dir.push("local");
        }
        let (mut stores, mut fleet) = (None, None);
        if let Some((settings, api_port)) = config.fleet.as_ref().zip(daemon_port) {
            let opened = stores.insert(settings.open(config.key_file.as_deref()).await?).clone();
            fleet = Some(FleetConfig {
                address: settings.address()?,
                api_port,
                lease_seconds: settings.lease_seconds,
                cache_mib: settings.cache_mib,
                catalog: opened.catalog,
                leases: opened.leases,
                bucket: opened.bucket,
            });
        }
        let name = host_name(config.fleet.as_ref())?;
        let from_environment = || telemetry::from_environment(&config.upstream, &name, is_daemon);
        let host = Box::pin(caisson_host::open(HostConfig {
            telemetry: config.telemetry.clone().unwrap_or_else(from_environment),
            name,
            data_dir,
            keyring: config.key_file.as_deref().map(Keyring::load).transpose()?.unwrap_or_default(),
            fleet,
            is_daemon,
            accel: config.accel,
            jail: config.jail.clone(),
            cpu_model: config.cpu_model,
            limits: config.limits.clone(),
            pools: config.pools.clone(),
            dialer: dialer.clone(),
            secrets: config.secrets.clone(),
            platform: config.platform.clone(),
        }))
        .await?;
        let (finder, admitted) = (Finder::new(config.registries.clone(), dialer), Arc::default());
        keys::enforce_revocations(&host, &admitted).await?;
        host.resources.background(keys::watch_revocations(host.clone(), Arc::clone(&admitted)));
        let peers = stores.map(|stores| Peers::new(host.clone(), stores));
        if let Some(peers) = &peers {
            host.resources.background(fleet::take_due(peers.clone()));
        }
        if is_daemon {
            host.resources.background(rule_secrets::sweep(host.clone()));
        }
        let signing_key = Default::default();
        let shared =
            Shared { host, config, grants, finder, admitted, peers, url_domain, signing_key };
        Ok(Self { shared: shared.into(), caller: Caller::operator().into(), once: None })
    }

    /// Says where this daemon listens, for commands that know only the folder.
    pub fn publish_url(&self, url: &str) -> Result<()> {
        self.host().resources.folder.publish(url)
    }

    /// Shows that a sandbox can be made, makes the first one quick, and starts the pools.
    pub async fn prepare(&self) -> Result<()> {
        self.host().resources.platform().prepare().await?;
        match self.host().prepare_default_image().await {
            // Only a daemon that serves can be told to make room.
            Err(error) if matches!(error.code(), Code::DiskFull | Code::LimitReached) => {
                tracing::warn!(%error, "cannot prepare the default image");
            }
            prepared => prepared?,
        }
        self.host().start_pools();
        if let Some(peers) = &self.shared.peers {
            peers.is_prepared.store(true, Relaxed);
            peers.announce(Change::Hosts).await;
        }
        Ok(())
    }

    /// Where VMMs run, once it is prepared, unless none can now. This asks no database.
    pub fn health(&self) -> Result<Accel> {
        match self.host().resources.platform().emulated_status() {
            None => Ok(Accel::Kvm),
            Some(status) if status.running => Ok(Accel::Emulated),
            Some(_) => {
                let message = "the emulated host has ended, and another is starting";
                Err(Error::new(Code::Unavailable, message))
            }
        }
    }
}
