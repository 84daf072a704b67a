//! What E2B's API promises about a sandbox, beyond what caisson's own does: a time-out that kills or
//! pauses it, and access tokens.

pub use caisson_catalog::records::E2bUrls as Urls;
use caisson_catalog::records::{E2bState, SandboxRecord};
use caisson_host::sandbox::e2b_clock;
use caisson_model::{Code, Error, Fork, NewSandbox, Result, SandboxId, SandboxInfo, Spent, Time};
use caisson_policy::PolicySpec;

use crate::caisson::Caisson;
use crate::sandbox::Sandbox;

/// E2B's own bound on a retention.
const MAX_SECONDS: u64 = 100 * 366 * 86_400;

/// What a sandbox is made with. All but the time-out stays with it.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// What it was made from, as its maker named it. Absent if another front made it.
    pub template: Option<String>,
    pub auto_pause: bool,
    pub auto_pause_drops_memory: bool,
    pub auto_resume: bool,
    pub urls: Urls,
    /// How long it is kept once it is paused.
    pub retention_seconds: Option<u64>,
    pub network: Network,
}

/// The settings from which its policy was made.
#[derive(Debug, Clone, Default)]
pub struct Network {
    pub allow_internet_access: Option<bool>,
    pub allow_out: Vec<String>,
    pub deny_out: Vec<String>,
}

/// A sandbox at one instant, in E2B's terms.
#[derive(Debug, Clone)]
pub struct Status {
    /// Without its `spent`.
    pub info: SandboxInfo,
    pub options: Options,
    /// One that is suspended for another reason counts as running.
    pub is_paused: bool,
    /// When its time-out passes, or when it was paused.
    pub end: Option<Time>,
}

impl Status {
    fn of(record: &SandboxRecord) -> Self {
        let E2bState { template, auto_pause, auto_resume, retention_seconds, .. } =
            record.e2b.clone();
        let E2bState { allow_internet_access, allow_out, deny_out, .. } = record.e2b.clone();
        let network = Network { allow_internet_access, allow_out, deny_out };
        Self {
            info: record.describe(Spent::default()),
            options: Options {
                template,
                auto_pause,
                auto_pause_drops_memory: record.e2b.auto_pause_drops_memory,
                auto_resume,
                urls: record.e2b.urls.clone(),
                retention_seconds,
                network,
            },
            is_paused: e2b_clock::is_paused(record),
            end: e2b_clock::end(record),
        }
    }
}

impl Caisson {
    /// The sandboxes that the caller sees, and that are `wanted`.
    pub async fn e2b_list(&self, wanted: impl Fn(&Status) -> bool) -> Result<Vec<Status>> {
        let (mut all, mut after) = (Vec::new(), 0);
        while let Some(listed) =
            self.next_sandboxes(&mut after, |it| wanted(&Status::of(it))).await?
        {
            all.extend(listed.iter().map(|(_, record)| Status::of(record)));
        }
        Ok(all)
    }

    /// For each sandbox and the digest of each API key, the seed of the access token that it was given.
    pub async fn all_token_seeds(&self) -> Result<Vec<(SandboxId, String, String)>> {
        self.owner().require_operator("reading every token")?;
        self.host().resources.catalog.all_token_seeds().await
    }

    pub async fn e2b_create(
        &self,
        new: NewSandbox,
        options: Options,
        timeout: Option<u64>,
    ) -> Result<Sandbox> {
        if options.urls.is_public {
            self.check_may_have_urls()?;
        }
        let mut state = E2bState {
            template: options.template,
            auto_pause: options.auto_pause,
            auto_pause_drops_memory: options.auto_pause_drops_memory,
            auto_resume: options.auto_resume,
            urls: options.urls,
            retention_seconds: checked_retention(options.retention_seconds)?,
            ..E2bState::default()
        };
        options.network.write_into(&mut state);
        let timeout = checked_timeout(timeout)?;
        self.create_with(new, state, Some(timeout)).await
    }
}

impl Sandbox {
    pub fn e2b_status(&self) -> Result<Status> {
        Ok(Status::of(&*self.record()?))
    }

    /// Lets it run for at least `timeout`, and says whether it was paused. A paused one that is not
    /// to keep its memory boots its disk.
    pub async fn e2b_connect(&self, timeout: Option<u64>, keeps_memory: bool) -> Result<bool> {
        let (timeout, live) = (checked_timeout(timeout)?, self.live()?);
        let mut was_paused = e2b_clock::is_paused(&*self.record()?);
        if was_paused && !keeps_memory {
            live.boot().await?;
        }
        loop {
            was_paused |= e2b_clock::is_paused(&*self.record()?);
            live.resume().await?;
            let renew = move |record: &mut SandboxRecord| {
                match record.e2b.timeout_seconds {
                    _ if e2b_clock::is_paused(record) => {}
                    Some(_) if was_paused => e2b_clock::begin(record, Some(timeout)),
                    _ => e2b_clock::extend(record, timeout),
                }
                Ok(())
            };
            // Its old time-out may have passed between the two.
            if !e2b_clock::is_paused(&*live.update_timeout(renew).await?) {
                return Ok(was_paused);
            }
        }
    }

    pub async fn e2b_set_timeout(&self, timeout: u64) -> Result<()> {
        let timeout = Some(checked_timeout(Some(timeout))?);
        let set = move |record: &mut SandboxRecord| {
            refuse_paused(record).map(|()| e2b_clock::begin(record, timeout))
        };
        self.live()?.update_timeout(set).await.map(drop)
    }

    pub async fn e2b_set_retention(&self, seconds: Option<u64>) -> Result<()> {
        let seconds = checked_retention(seconds)?;
        let set = move |record: &mut SandboxRecord| {
            e2b_clock::retain(record, seconds);
            Ok(())
        };
        self.live()?.update(set).await.map(drop)
    }

    /// Saves it to disk and stops its clock.
    pub async fn e2b_pause(&self, require_healthy_guest: bool, keeps_memory: bool) -> Result<()> {
        refuse_paused(&*self.record()?)?;
        if require_healthy_guest {
            self.files(None).stat("/").await?;
        }
        self.live()?.suspend_with_clock(keeps_memory).await.map(drop)
    }

    pub async fn e2b_fork(&self, count: Option<u32>, timeout: Option<u64>) -> Result<Vec<Self>> {
        self.fork_with(Fork { count, ..Fork::default() }, Some(checked_timeout(timeout)?)).await
    }

    pub async fn e2b_set_network(&self, policy: PolicySpec, network: Network) -> Result<()> {
        if self.record()?.e2b.template.is_none() {
            let message =
                "E2B's API did not make this sandbox; change its policy with caisson's own";
            return Err(Error::conflict(message));
        }
        self.set_policy_with(policy, |record| {
            network.write_into(&mut record.e2b);
            Ok(())
        })
        .await
    }

    /// Lets a call into the sandbox proceed, or says why it cannot: it has failed, or it is paused
    /// and does not resume by itself.
    pub async fn e2b_admit(&self) -> Result<Result<(), String>> {
        let record = self.record()?;
        Ok(match (&record.info.error, e2b_clock::is_paused(&record), record.e2b.auto_resume) {
            (Some(failure), ..) => Err(failure.clone()),
            (_, true, false) => Err("it is paused; connect to it first".into()),
            (_, true, true) => self.live()?.resume().await.map(|_| Ok(()))?,
            (_, false, _) => Ok(()),
        })
    }

    /// By the digest of an API key, the seed of the access token that it was given.
    pub async fn token_seeds(&self) -> Result<Vec<(String, String)>> {
        self.state()?;
        self.caisson.host().resources.catalog.token_seeds(&self.id).await
    }

    /// One key's seed, which is made at the first call.
    pub async fn token_seed(&self, key: &str) -> Result<String> {
        self.caisson.host().resources.catalog.token_seed(&self.id, key).await
    }
}

impl Network {
    fn write_into(self, state: &mut E2bState) {
        state.allow_internet_access = self.allow_internet_access;
        (state.allow_out, state.deny_out) = (self.allow_out, self.deny_out);
    }
}

fn refuse_paused(record: &SandboxRecord) -> Result<()> {
    match e2b_clock::is_paused(record) {
        true => Err(Error::new(Code::Conflict, "the sandbox is paused; connect to it first")),
        false => Ok(()),
    }
}

fn checked_timeout(seconds: Option<u64>) -> Result<u64> {
    checked("timeout", seconds.unwrap_or(e2b_clock::DEFAULT_TIMEOUT_SECONDS))
}

fn checked_retention(seconds: Option<u64>) -> Result<Option<u64>> {
    seconds.map(|seconds| checked("pausedRetentionSeconds", seconds)).transpose()
}

fn checked(field: &str, seconds: u64) -> Result<u64> {
    if seconds > MAX_SECONDS {
        return Err(Error::invalid(format!("`{field}` is in seconds, and at most {MAX_SECONDS}")));
    }
    Ok(seconds)
}
