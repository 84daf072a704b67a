//! Answers the requests of one connection, in order.

use std::io::ErrorKind;
use std::sync::Arc;

use caisson_agent_protocol::{BuildRequest, Failure, Reply, Request, Setup, VERSION};
use caisson_files::hold_drafts;

use crate::commands::Command;
use crate::fault::{Fault, Result};
use crate::files::{self, Rights, absolute};
use crate::link::Link;
use crate::{Guest, boot, build, tunnel, usage};

/// Serves a connection until it ends.
pub fn serve(guest: &Guest, link: Link) {
    let mut session = Session { guest, link, followed: None };
    while session.step() {}
}

struct Session<'a> {
    guest: &'a Guest,
    link: Link,
    /// The command that `Forget` means.
    followed: Option<Arc<Command>>,
}

/// What is left to do when a request has been carried out.
enum Next {
    Answer(Reply),
    Nothing,
    Close,
}

impl Session<'_> {
    /// Serves one request, and says whether another may follow.
    fn step(&mut self) -> bool {
        let (result, survives_failure) = match self.link.receive() {
            Ok((request, body)) => {
                let uploads = is_upload(&request);
                (self.carry_out(request, &body), !uploads)
            }
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                let message = "this sandbox's agent does not know that request; use a new sandbox";
                (Err(Fault::new(Failure::Unsupported, message)), true)
            }
            Err(_) => return false,
        };
        match result {
            Ok(Next::Answer(reply)) => self.link.send(&reply).is_ok(),
            Ok(Next::Nothing) => true,
            Ok(Next::Close) => false,
            Err(Fault { kind, message }) => {
                self.link.send(&Reply::Failed { kind, message }).is_ok() && survives_failure
            }
        }
    }

    fn carry_out(&mut self, request: Request, body: &[u8]) -> Result<Next> {
        let Guest { disk, identity, commands, limits } = self.guest;
        let link = &mut self.link;
        let answer = |reply| Ok(Next::Answer(reply));
        match request {
            Request::Setup(setup) => return answer(self.set_up(&setup)?),
            Request::Freeze { disk: with_disk } => {
                commands.freeze()?;
                if with_disk {
                    let _no_drafts = hold_drafts();
                    disk.freeze()?;
                }
            }
            Request::Thaw => {
                disk.thaw()?;
                commands.thaw()?;
            }
            Request::Flush => {
                let _no_drafts = hold_drafts();
                disk.flush()?;
            }
            Request::Mount(volumes) => disk.mount_volumes(&volumes)?,
            Request::Scrub => disk.scrub()?,
            Request::ReportFreePages => boot::report_free_pages()?,
            Request::Usage => return answer(Reply::Usage(usage::read()?)),

            Request::Start(start) => return answer(Reply::Started { pid: commands.start(start)? }),
            Request::Follow { id, stdout, stderr } => {
                self.followed = None;
                let command = commands.find(&id)?;
                if command.follow(link, [stdout, stderr]).is_err() {
                    return Ok(Next::Close);
                }
                self.followed = Some(command);
                return Ok(Next::Nothing);
            }
            Request::Ack { stdout, stderr } => {
                if let Some(command) = &self.followed {
                    command.acknowledge([stdout, stderr]);
                }
                return Ok(Next::Nothing);
            }
            Request::Forget => {
                if let Some(command) = self.followed.take() {
                    commands.abandon(&command);
                }
                return Ok(Next::Nothing);
            }
            Request::Abandon { id } => commands.abandon(&commands.find(&id)?),
            Request::Input { id, offset, close } => {
                commands.find(&id)?.feed(offset, body, close, link.socket())?;
            }
            Request::Signal { id, signal } => commands.signal(&id, signal)?,
            Request::Resize { id, size } => commands.find(&id)?.resize(size)?,

            Request::AsUser { user, request } => {
                return file_call(*request, &Rights::of(&user)?, link);
            }
            Request::ReadFile { .. }
            | Request::WriteFile { .. }
            | Request::Stat { .. }
            | Request::List { .. }
            | Request::Remove { .. }
            | Request::MakeDir { .. }
            | Request::Rename { .. }
            | Request::Tree { .. }
            | Request::SetMetadata { .. }
            | Request::Pack { .. }
            | Request::Unpack { .. }
            | Request::Watch { .. } => return file_call(request, &Rights::ROOT, link),
            Request::ApplyLayer => {
                identity.forget_files();
                files::apply_layer(disk.beneath_mounts(), link.upload(), limits.zstd_window_log)?;
            }
            Request::Build(request) => {
                // A step may bring another `/etc`, or a store that must learn of the CA.
                if matches!(request, BuildRequest::BeginRun { .. }) {
                    identity.forget_files();
                }
                build::carry_out(request, disk.beneath_mounts(), link, limits.zstd_window_log)?;
            }
            Request::Manifest => files::manifest(disk.beneath_mounts(), link)?,

            Request::Connect { port } => {
                tunnel::carry(link, port)?;
                return Ok(Next::Close);
            }
            Request::Data | Request::End => return Ok(Next::Close),
        }
        answer(Reply::Done)
    }

    fn set_up(&self, setup: &Setup) -> Result<Reply> {
        let Guest { disk, identity, commands, .. } = self.guest;
        disk.thaw()?;
        identity.apply(setup)?;
        commands.keep_only(&setup.keep);
        // Last, so that no process sees the old time or draws the old random bytes.
        commands.thaw()?;
        Ok(Reply::Ready { version: VERSION })
    }
}

fn file_call(request: Request, rights: &Rights, link: &mut Link) -> Result<Next> {
    match request {
        Request::ReadFile { path } => files::read(&absolute(&path)?, rights, link)?,
        Request::WriteFile { path, mode, user } => {
            files::write(&absolute(&path)?, &mut link.upload(), mode, user.as_deref(), rights)?;
        }
        Request::Stat { path } => {
            return Ok(Next::Answer(Reply::Entries(vec![files::stat(&absolute(&path)?, rights)?])));
        }
        Request::List { path } => files::list(&absolute(&path)?, rights, link)?,
        Request::Remove { path } => files::remove(&absolute(&path)?, rights)?,
        Request::MakeDir { path, user } => {
            files::make_dir(&absolute(&path)?, user.as_deref(), rights)?;
        }
        Request::Rename { from, to } => files::rename(&absolute(&from)?, &absolute(&to)?, rights)?,
        Request::Pack { path } => files::pack(&absolute(&path)?, rights, link)?,
        Request::Unpack { path, owner } => {
            files::unpack(&absolute(&path)?, link.upload(), owner.as_deref(), rights)?;
        }
        Request::Tree { path, files } => files::tree(&absolute(&path)?, files, rights, link)?,
        Request::SetMetadata { path, metadata } => {
            files::set_metadata(&absolute(&path)?, &metadata, rights)?;
        }
        Request::Watch { path, recursive } => {
            files::watch(&absolute(&path)?, recursive, rights, link)?;
            return Ok(Next::Close);
        }
        _ => return Err(Fault::invalid("only a request about a path can have a user's rights")),
    }
    Ok(Next::Answer(Reply::Done))
}

fn is_upload(request: &Request) -> bool {
    match request {
        Request::AsUser { request, .. } => is_upload(request),
        Request::WriteFile { .. } | Request::Unpack { .. } | Request::ApplyLayer => true,
        Request::Build(request) => matches!(request, BuildRequest::Copy(_)),
        _ => false,
    }
}
