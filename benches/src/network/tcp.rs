//! One stream of known bytes, in either direction. The receiver checks them all.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};

use caisson_rig::{Scripted, pattern};

use crate::figures::Round;
use crate::network::side::{Side, Stopwatch};

/// As the client sees it. It is also the first byte that the client sends.
#[derive(Clone, Copy)]
pub enum Direction {
    Up,
    Down,
}

/// Sends `length` bytes, or takes what comes and answers with its length.
pub fn server(length: u64) -> Scripted {
    Scripted::tcp(move |mut stream| {
        let mut direction = [0];
        stream.read_exact(&mut direction)?;
        if direction == [Direction::Down as u8] {
            return send(&stream, length);
        }
        let received = pattern::verify(&stream)?;
        stream.write_all(&received.to_be_bytes())
    })
}

pub fn transfer(side: &dyn Side, direction: Direction, length: u64) -> io::Result<Round> {
    let mut stream = side.connect()?;
    let stopwatch = Stopwatch::start(side)?;
    stream.write_all(&[direction as u8])?;
    let arrived = match direction {
        Direction::Down => pattern::verify(&stream)?,
        Direction::Up => {
            send(&stream, length)?;
            let mut answer = [0; 8];
            stream.read_exact(&mut answer)?;
            u64::from_be_bytes(answer)
        }
    };
    if arrived != length {
        return Err(io::Error::other(format!("{arrived} of {length} bytes arrived")));
    }
    stopwatch.stop(length as f64 / super::MIB)
}

fn send(mut stream: &TcpStream, length: u64) -> io::Result<()> {
    pattern::pieces(length).try_for_each(|piece| stream.write_all(piece))?;
    stream.shutdown(Shutdown::Write)
}
