//! Caisson's agent in a Firecracker guest, asked what the daemon asks it.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use caisson_agent_protocol::{CHUNK, PORT, Reply, Request, Setup, Start};
use caisson_guest_tests::DEADLINE;

pub struct Agent(BufReader<UnixStream>);

impl Agent {
    /// Connects through Firecracker's vsock socket. Fails if the agent is not listening yet.
    pub fn connect(socket: &Path) -> io::Result<Self> {
        let mut stream = BufReader::new(UnixStream::connect(socket)?);
        stream.get_ref().set_read_timeout(Some(DEADLINE))?;
        stream.get_mut().write_all(format!("CONNECT {PORT}\n").as_bytes())?;
        let mut answer = String::new();
        stream.read_line(&mut answer)?;
        match answer.starts_with("OK ") {
            true => Ok(Self(stream)),
            false => Err(io::ErrorKind::ConnectionRefused.into()),
        }
    }

    pub fn call(&mut self, request: &Request) -> io::Result<()> {
        self.send(request, &[])?;
        self.receive().map(drop)
    }

    pub fn apply_layer(&mut self, tar: &[u8]) -> io::Result<()> {
        self.send(&Request::ApplyLayer, &[])?;
        tar.chunks(CHUNK).try_for_each(|chunk| self.send(&Request::Data, chunk))?;
        self.call(&Request::End)
    }

    /// Gives the guest its time, randomness and name, as any restored guest needs.
    pub fn set_up(&mut self, ca_pem: &str) -> io::Result<()> {
        let time_ns = now_ns();
        let mut entropy = [0; 32];
        rustix::rand::getrandom(&mut entropy, rustix::rand::GetRandomFlags::empty())?;
        let (hostname, ca_pem) = (format!("vm-{time_ns}"), ca_pem.into());
        self.call(&Request::Setup(Setup { time_ns, entropy, hostname, ca_pem, keep: Vec::new() }))
    }

    /// Runs a command that must succeed, and gives its output.
    pub fn run(&mut self, argv: &[&str]) -> io::Result<String> {
        let id = format!("cmd_{}", now_ns());
        let argv = argv.iter().map(|word| (*word).into()).collect();
        let start = Start { id: id.clone(), tag: 1, argv, ..Start::default() };
        // In one write, as the daemon sends them.
        let mut frames = caisson_wire::encode(&Request::Start(start), &[], 0)?;
        frames.extend(caisson_wire::encode(&Request::Follow { id, stdout: 0, stderr: 0 }, &[], 0)?);
        self.0.get_mut().write_all(&frames)?;
        let mut output = String::new();
        loop {
            match self.receive()? {
                (Reply::Exited(exit), _) if exit.code == 0 => break,
                (Reply::Exited(_), _) => return Err(io::Error::other(output)),
                (_, body) => output += &String::from_utf8_lossy(&body),
            }
        }
        self.send(&Request::Forget, &[]).map(|()| output)
    }

    fn send(&mut self, request: &Request, body: &[u8]) -> io::Result<()> {
        caisson_wire::write(self.0.get_mut(), request, body)
    }

    fn receive(&mut self) -> io::Result<(Reply, Vec<u8>)> {
        match caisson_wire::read(&mut self.0)? {
            (Reply::Failed { message, .. }, _) => Err(io::Error::other(message)),
            reply => Ok(reply),
        }
    }
}

fn now_ns() -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    now.as_nanos().try_into().unwrap_or(u64::MAX)
}
