//! The pipes or the terminal between the agent and a command.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use caisson_agent_protocol::TerminalSize;
use rustix::fs::{Gid, Mode, OFlags, Uid, fchown, fcntl_setfl};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, unlockpt};
use rustix::termios::{InputModes, OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};

use crate::fault::Result;
use crate::users::User;

/// The agent's ends. None of them blocks.
pub struct AgentEnds {
    pub input: Option<Arc<OwnedFd>>,
    pub outputs: [Option<Arc<OwnedFd>>; 2],
    pub terminal: Option<Arc<OwnedFd>>,
}

/// The command's ends.
pub enum ChildEnds {
    Pipes([OwnedFd; 3]),
    Terminal(OwnedFd),
}

pub fn pipes(with_input: bool, user: &User) -> Result<(AgentEnds, ChildEnds)> {
    let pipe = || -> Result<_> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        // Opening /dev/stdout checks the pipe's owner.
        if user.uid != 0 {
            fchown(&reader, Some(Uid::from_raw(user.uid)), Some(Gid::from_raw(user.gid)))?;
        }
        Ok((reader, writer))
    };
    let ours = |end: OwnedFd| fcntl_setfl(&end, OFlags::NONBLOCK).map(|()| Some(Arc::new(end)));
    let (stdin, input) = if with_input {
        let (reader, writer) = pipe()?;
        (reader, ours(writer)?)
    } else {
        // An ended pipe stands in, should root have removed the device.
        let null = rustix::fs::open("/dev/null", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        (null.or_else(|_| pipe().map(|(reader, _)| reader))?, None)
    };
    let (stdout, stderr) = (pipe()?, pipe()?);
    let outputs = [ours(stdout.0)?, ours(stderr.0)?];
    Ok((
        AgentEnds { input, outputs, terminal: None },
        ChildEnds::Pipes([stdin, stdout.1, stderr.1]),
    ))
}

pub fn terminal(size: TerminalSize, user: &User) -> Result<(AgentEnds, ChildEnds)> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let master = rustix::fs::open("/dev/ptmx", flags, Mode::empty())?;
    unlockpt(&master)?;
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let slave = ioctl_tiocgptpeer(&master, flags)?;
    fchown(&slave, Some(Uid::from_raw(user.uid)), None)?;
    resize(&master, size)?;
    // Backspace then erases a whole character.
    let mut modes = tcgetattr(&slave)?;
    modes.input_modes |= InputModes::IUTF8;
    tcsetattr(&slave, OptionalActions::Now, &modes)?;

    let master = Some(Arc::new(master));
    let ours =
        AgentEnds { input: master.clone(), outputs: [master.clone(), None], terminal: master };
    Ok((ours, ChildEnds::Terminal(slave)))
}

pub fn resize(terminal: &OwnedFd, size: TerminalSize) -> Result {
    let size = Winsize { ws_row: size.rows, ws_col: size.cols, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(tcsetwinsize(terminal, size)?)
}
