//! Goes through the stages that the target needs, and runs each step that is not in the cache.

use std::collections::BTreeMap;

use caisson_agent_protocol::CopyIn;
use caisson_catalog::records::{CachedDisk, ImageFields, ImageRecord, Settings};
use caisson_dockerfile::{Action, Dockerfile, Input, MountKind, Source, Stage, Step};
use caisson_model::text::clip;
use caisson_model::{Error, ImageConfig, Result};

use super::cache::{self, Cache};
use super::copy::{self, Inputs};
use super::log::Log;
use super::machine::{Machine, to};
use super::run::Runner;
use super::sources::Files;
use crate::images::{DEFAULT, EMPTY_DISK_MIB, Progress, empty_disk};

/// The free space that a build gets by default, beside an image that it starts from.
const SPARE_DISK_MIB: u32 = 2048;
/// How much of a step's text a message quotes.
const MAX_QUOTED: usize = 200;

pub struct Stages<'a> {
    /// The Dockerfile's name, for messages.
    pub file: &'a str,
    pub dockerfile: &'a Dockerfile,
    pub log: &'a Log,
    pub progress: &'a Progress<'a>,
    pub cache: &'a Cache,
    pub machine: &'a mut Machine,
    /// The caller has not chosen the disk's size.
    pub may_grow: bool,
    pub inputs: Inputs,
    /// Each image and stage so far.
    pub images: Vec<(Source, ImageRecord)>,
}

impl Stages<'_> {
    pub async fn build(&mut self, target: usize) -> Result<ImageRecord> {
        // Each source here waits for those after it.
        let mut wanted = vec![Source::Stage(target)];
        while let Some(source) = wanted.last().cloned() {
            let image = match &source {
                Source::Stage(index) => match self.plan(*index)? {
                    Ok((base, stage)) => self.run_stage(base, stage).await?,
                    Err(missing) if wanted.contains(&missing) => {
                        return Err(Error::invalid(format!(
                            "{}: its stages need each other",
                            self.file
                        )));
                    }
                    Err(missing) => {
                        wanted.push(missing);
                        continue;
                    }
                },
                Source::Image(name) => self.load(name).await?,
                Source::Scratch | Source::Context => self.scratch().await?,
            };
            wanted.pop();
            self.inputs.disks.push((source.clone(), disk_of(&image)));
            self.images.push((source, image));
        }
        self.images
            .pop()
            .map(|(_, image)| image)
            .ok_or_else(|| Error::internal("nothing was built"))
    }

    /// A stage with the image that it starts from, or else a source that it still needs.
    fn plan(&self, index: usize) -> Result<Result<(ImageRecord, Stage), Source>> {
        let find = |source: &Source| self.images.iter().find(|(known, _)| known == source);
        let base = self.dockerfile.base(index)?;
        let Some((_, base)) = find(&base) else { return Ok(Err(base)) };
        let stage = self.dockerfile.stage(index, &config_of(base))?;
        let mut read = stage.steps.iter().flat_map(|step| sources(&step.action));
        let missing =
            read.find(|source| **source != Source::Context && find(source).is_none()).cloned();
        Ok(missing.map_or(Ok((base.clone(), stage)), Err))
    }

    async fn load(&mut self, name: &str) -> Result<ImageRecord> {
        let (step, Machine { host, policy, size, .. }) =
            (self.log.step(&format!("load image {name}")), &mut *self.machine);
        let image = host.images.base_image(&policy.owner, name, None).await?;
        self.cache.pin(&image.chains).await?;
        if self.may_grow {
            let limit = host.resources.config.limits.image_mib;
            size.disk_mib =
                size.disk_mib.max(image.disk_mib.saturating_add(SPARE_DISK_MIB).min(limit));
        }
        step.done();
        Ok(image)
    }

    async fn scratch(&self) -> Result<ImageRecord> {
        let key = cache::key(&"scratch")?;
        let chains = match self.cache.get(&key).await? {
            Some(disk) => disk.chains,
            None => {
                let (chains, _pin) = empty_disk(&self.machine.host.resources).await?;
                let disk = CachedDisk::new(chains, EMPTY_DISK_MIB, None);
                self.cache.put(key, &disk, 0).await.map(|()| disk.chains)?
            }
        };
        Ok(ImageRecord { chains, disk_mib: EMPTY_DISK_MIB, ..ImageRecord::default() })
    }

    async fn run_stage(&mut self, base: ImageRecord, stage: Stage) -> Result<ImageRecord> {
        for step in &stage.steps {
            self.download(step).await?;
        }
        let name = if self.dockerfile.stage_count() > 1 {
            format!("{} ", stage.name)
        } else {
            String::new()
        };
        let title =
            |at: usize, text: &str| format!("[{name}{at}/{}] {text}", stage.steps.len() + 1);
        self.log.step(&title(1, &stage.from));
        let mut disk = disk_of(&base);
        for (at, step) in (2..).zip(&stage.steps) {
            disk = self.step(&disk, step, &title(at, &step.text)).await?;
        }
        let CachedDisk { chains, disk_mib, taint_reason, .. } = disk;
        Ok(ImageRecord {
            settings: Settings { server: base.settings.server, ..(&stage.config).into() },
            info: ImageFields { config: Some(stage.config), ..ImageFields::default() },
            chains,
            disk_mib,
            taint_reason,
            vcpus: base.vcpus,
            memory_mib: base.memory_mib,
            ..ImageRecord::default()
        })
    }

    /// Fetches the URLs of an `ADD`, each in a step of its own.
    async fn download(&mut self, step: &Step) -> Result<()> {
        let Action::Copy(copy) = &step.action else { return Ok(()) };
        for input in &copy.inputs {
            let Input::Url { url, sha256 } = input else { continue };
            let Machine { host, policy, .. } = &*self.machine;
            let busybox = disk_of(&host.images.get(&policy.owner, DEFAULT).await?);
            self.cache.pin(&busybox.chains).await?;
            let action = Action::Run(copy::download(url, sha256.as_deref()));
            let fetch = Step { action, ..step.clone() };
            let disk = self.step(&busybox, &fetch, &format!("fetch {url}")).await?;
            self.inputs.downloads.insert((url.clone(), sha256.clone()), disk);
        }
        Ok(())
    }

    /// The disk after a step.
    async fn step(&mut self, before: &CachedDisk, step: &Step, title: &str) -> Result<CachedDisk> {
        self.progress.say(clip(title.into(), MAX_QUOTED));
        let place = format!("{}:{}", clip(self.file.into(), MAX_QUOTED), step.line);
        let outcome = self.try_step(before, &step.action, title, &place).await;
        outcome.map_err(|error| {
            error.during(format_args!("{place}: {}", clip(step.text.clone(), MAX_QUOTED)))
        })
    }

    async fn try_step(
        &mut self,
        before: &CachedDisk,
        action: &Action,
        title: &str,
        place: &str,
    ) -> Result<CachedDisk> {
        let mut log = self.log.step(title);
        let key = cache::key(&(&before.chains.disk, action, self.digests(action).await?))?;
        // What a step made in spite of a denial holds only for the policy that denied it.
        let denied_key = cache::key(&(&key, &self.machine.policy.expanded.policy))?;
        for key in [&key, &denied_key] {
            if let Some(disk) = self.cache.get(key).await? {
                log.cached();
                let taint_reason = disk.taint_reason.or_else(|| before.taint_reason.clone());
                return Ok(CachedDisk { taint_reason, ..disk });
            }
        }

        let guest = &self.machine.on(before).await?;
        let (resources, cache, inputs) = (&*self.machine.host.resources, self.cache, &self.inputs);
        let mut was_denied = false;
        match action {
            Action::Run(run) => {
                was_denied =
                    Runner { resources, cache, inputs, guest }.run(run, place, &mut log).await?;
            }
            Action::Copy(order) => copy::copy(resources, inputs, guest, order).await?,
            Action::MakeDir { path, user } => {
                guest.put(CopyIn { chown: user.clone(), ..to(path) }, Files::none()).await?;
            }
        }
        let (saved, record) = (guest.0.save_disk().await?, guest.0.record()?);
        let (disk_mib, taint_reason) =
            (record.info.size.disk_mib, record.info.taint_reason.clone());
        let after = CachedDisk::new(saved.chains.disk_only(), disk_mib, taint_reason);
        cache.put(if was_denied { denied_key } else { key }, &after, saved.disk_bytes).await?;
        log.done();
        Ok(after)
    }

    /// What changes if the files that an action reads do.
    async fn digests(&self, action: &Action) -> Result<BTreeMap<usize, Vec<String>>> {
        let mut digests = BTreeMap::new();
        match action {
            Action::Copy(copy) => digests.extend((0..).zip(self.inputs.digests(copy).await?)),
            Action::Run(run) => {
                for (index, mount) in run.mounts.iter().enumerate() {
                    if let MountKind::Bind { from, source } = &mount.kind {
                        digests.insert(index, self.inputs.digest(from, source).await?);
                    }
                }
            }
            Action::MakeDir { .. } => {}
        }
        Ok(digests)
    }
}

/// The trees that an action reads from.
fn sources(action: &Action) -> Vec<&Source> {
    match action {
        Action::Copy(copy) => (copy.inputs.iter())
            .filter_map(
                |input| if let Input::Path { from, .. } = input { Some(from) } else { None },
            )
            .collect(),
        Action::Run(run) => (run.mounts.iter())
            .filter_map(
                |it| if let MountKind::Bind { from, .. } = &it.kind { Some(from) } else { None },
            )
            .collect(),
        Action::MakeDir { .. } => Vec::new(),
    }
}

fn disk_of(image: &ImageRecord) -> CachedDisk {
    let (chains, taint_reason) = (image.chains.clone(), image.taint_reason.clone());
    CachedDisk::new(chains, image.disk_mib, taint_reason)
}

fn config_of(image: &ImageRecord) -> ImageConfig {
    image.info.config.clone().unwrap_or_else(|| image.settings.as_config())
}
