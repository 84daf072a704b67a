//! The agent's end of a connection. It answers only while its guest runs.

use std::io;
use std::sync::Arc;

use caisson_agent_protocol::{
    BuildRequest, CopyIn, Entry, Exit, Failure, Reply, Request, Stream, VERSION,
};
use caisson_model::Time;
use caisson_wire::stream;
use tokio::net::UnixStream;
use tokio::time::sleep;

use super::vmm::{LATENCY, State, Vmm};

struct Connection {
    vmm: Arc<Vmm>,
    socket: UnixStream,
    followed: String,
}

pub fn accept(vmm: &Arc<Vmm>, socket: UnixStream) {
    let connection = Connection { vmm: vmm.clone(), socket, followed: String::new() };
    tokio::spawn(vmm.exited.clone().run_until_cancelled_owned(connection.serve()));
}

impl Connection {
    async fn serve(mut self) -> io::Result<()> {
        loop {
            let reply = match self.receive().await?.0 {
                Request::Ack { .. } => continue,
                Request::Forget => {
                    self.vmm.change(|state| state.guest.commands.remove(&self.followed));
                    continue;
                }
                Request::Follow { id, .. } => self.follow(id).await?,
                Request::ReadFile { path } => self.download(path).await?,
                Request::WriteFile { path, .. } => {
                    let content = self.upload().await?;
                    self.vmm.until(|state| state.answers() && !state.guest.is_disk_frozen).await;
                    self.vmm.change(|state| match state.guest.locate(&path) {
                        (.., true) => {
                            let message = "Read-only file system".into();
                            Reply::Failed { kind: Failure::Invalid, message }
                        }
                        (files, path, _) => {
                            files.by_path.insert(path, content);
                            Reply::Done
                        }
                    })
                }
                Request::Build(BuildRequest::Copy(CopyIn { dest, .. })) => {
                    let length = self.upload().await?.len().to_string();
                    self.vmm.change(|state| state.guest.files.by_path.insert(dest, length.into()));
                    Reply::Done
                }
                Request::ApplyLayer => self.upload().await.map(|_| Reply::Done)?,
                request => self.vmm.change(|state| answer(state, request)),
            };
            self.send(reply, &[]).await?;
        }
    }

    async fn follow(&mut self, id: String) -> io::Result<Reply> {
        let found = self.vmm.read(|state| state.guest.commands.get(&id).cloned());
        let Some(command) = found else { return Ok(not_found(&id)) };
        self.followed = id;
        let output = Reply::Output { stream: Stream::Stdout, offset: 0 };
        if !command.stdout.is_empty() {
            self.send(output, command.stdout.as_bytes()).await?;
        }
        sleep(command.ends_at.since(Time::now())).await;
        self.vmm.until(|state| state.answers() && !state.guest.are_commands_frozen).await;
        Ok(Reply::Exited(Exit { code: command.code, ..Exit::default() }))
    }

    async fn download(&mut self, path: String) -> io::Result<Reply> {
        let found = self.vmm.change(|state| {
            let (files, path, _) = state.guest.locate(&path);
            files.by_path.get(&path).cloned()
        });
        let Some(content) = found.or((path == "/proc/kpageflags").then(Vec::new)) else {
            return Ok(not_found(&path));
        };
        self.send(entry(path), &[]).await?;
        self.send(Reply::Data, &content).await.map(|()| Reply::Done)
    }

    async fn upload(&mut self) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        while let (Request::Data, piece) = self.receive().await? {
            content.extend(piece);
        }
        Ok(content)
    }

    async fn receive(&mut self) -> io::Result<(Request, Vec<u8>)> {
        let request = stream::read(&mut self.socket).await?;
        sleep(LATENCY).await;
        self.vmm.until(State::answers).await;
        Ok(request)
    }

    async fn send(&mut self, reply: Reply, body: &[u8]) -> io::Result<()> {
        stream::write(&mut self.socket, &reply, body).await
    }
}

fn answer(state: &mut State, request: Request) -> Reply {
    let guest = &mut state.guest;
    match request {
        Request::Setup(setup) => {
            guest.mounts.check(&state.slots);
            guest.commands.retain(|id, _| setup.keep.contains(id));
            (guest.are_commands_frozen, guest.is_disk_frozen) = (false, false);
            state.sandbox = Some(setup.hostname.replacen("sbx-", "sbx_", 1));
            return Reply::Ready { version: VERSION };
        }
        Request::Start(start) => {
            guest.start(&start);
            return Reply::Started { pid: 2 };
        }
        Request::Stat { path } => return entry(path),
        Request::Freeze { disk: false } => guest.are_commands_frozen = true,
        Request::Freeze { disk: true } => {
            (guest.are_commands_frozen, guest.is_disk_frozen) = (true, true);
            state.flush();
        }
        Request::Thaw => (guest.are_commands_frozen, guest.is_disk_frozen) = (false, false),
        Request::Flush => state.flush(),
        Request::Scrub
        | Request::ReportFreePages
        | Request::Build(BuildRequest::BeginRun { .. } | BuildRequest::EndRun) => {}
        Request::Mount(volumes) => {
            guest.mounts.mount(&mut state.slots, volumes);
            (guest.is_disk_frozen, state.mount_requests) = (false, state.mount_requests + 1);
        }
        Request::Abandon { id } => drop(guest.commands.remove(&id)),
        other => {
            let message = format!("a stand-in does not answer {other:?}");
            return Reply::Failed { kind: Failure::Unsupported, message };
        }
    }
    Reply::Done
}

fn entry(path: String) -> Reply {
    Reply::Entries(vec![Entry { path, mode: 0o100_644, ..Entry::default() }])
}

fn not_found(what: &str) -> Reply {
    Reply::Failed { kind: Failure::NotFound, message: format!("the guest has no {what}") }
}
