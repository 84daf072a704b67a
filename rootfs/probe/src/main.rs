//! Takes the steps that it reads from stdin, as root in a guest. See the library for their form.

mod memory;
mod raw;
mod talk;

use std::io;

use caisson_probe::{Octets, Outcome, Step};

fn main() -> io::Result<()> {
    let steps: Vec<Step> = serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    let outcomes: Vec<_> = steps.iter().map(take).collect();
    println!("{}", serde_json::to_string(&outcomes)?);
    Ok(())
}

fn take(step: &Step) -> Outcome {
    let mut answer = Vec::new();
    let ended = match step {
        Step::Talk(talk) => talk::talk(talk, &mut answer),
        Step::Query(message) => talk::ask(&message.0).map(|reply| answer = reply),
        Step::Frame(frame) => raw::frame(&frame.0),
        Step::Vsock { cid, port } => raw::vsock(*cid, *port).map(|word| answer = word.into()),
        Step::Search(start) => memory::search(start).map(|found| answer = found),
    };
    Outcome { answer: Octets(answer), error: ended.err().map(|error| error.to_string()) }
}
