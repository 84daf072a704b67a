//! Measures caisson beside its peers. `docs/performance.md` gives the method.

#![forbid(unsafe_code)]

mod figures;
mod fleet;
mod machine;
mod network;
mod plot;
mod program;
mod report;
mod rounds;
mod rows;
mod vm;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs, io};

use caisson_rig::Outcome;

use crate::report::Report;
use crate::rows::{ROWS, Row};

/// Set for the copy of this program that runs inside the namespaces.
const ISOLATED: &str = "CAISSON_BENCH_ISOLATED";

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match run(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &[String]) -> io::Result<()> {
    if let [flag, file, chosen @ ..] = arguments
        && flag == vm::FLAG
    {
        return vm::measure(&among(chosen), file);
    }
    if arguments.first().is_some_and(|it| it == fleet::daemon::COMMAND) {
        return fleet::daemon::serve();
    }
    let Some((output, chosen)) = arguments.split_first().filter(|it| !it.0.starts_with('-')) else {
        return Err(io::Error::other("usage: caisson-bench OUTPUT.json [ROW...]"));
    };
    if let Some(unknown) = chosen.iter().find(|name| ROWS.iter().all(|row| row.name != *name)) {
        let known = ROWS.each_ref().map(|row| row.name).join(", ");
        return Err(io::Error::other(format!("no row is named `{unknown}`; there are {known}")));
    }
    if env::var_os(ISOLATED).is_none() {
        return Err(isolate(&env::current_exe()?, arguments));
    }
    // Emptied first, so that a run which breaks off leaves no older figures behind.
    let file = fs::File::create(output)
        .map_err(|error| io::Error::other(format!("cannot write {output}: {error}")))?;
    Outcome::of(Command::new("ip").args(["link", "set", "lo", "up"])).ok();

    let (rows, is_emulated) = (among(chosen), vm::is_emulated()?);
    let mut report = Report::new(machine::describe(is_emulated)?, network::peers::versions());
    let on_kvm: Vec<_> = rows.iter().copied().filter(|row| row.on_kvm.is_some()).collect();
    let mut found = vm::delegate(&on_kvm, is_emulated)?;
    for row in rows {
        report.add(row.name, row.target, row.finish(found.remove(row.name)));
    }
    print!("{report}");
    fs::write(Path::new(output).with_extension("txt"), report.to_string())?;
    serde_json::to_writer_pretty(file, &report)?;
    fs::write(Path::new(output).with_extension("svg"), plot::draw(&report.ratios()))?;
    if report.has_failure() { Err(io::Error::other("a row failed; see above")) } else { Ok(()) }
}

/// The rows with these names, or all.
fn among(names: &[String]) -> Vec<&'static Row> {
    ROWS.iter().filter(|row| names.is_empty() || names.iter().any(|it| it == row.name)).collect()
}

/// Starts this program again where there is no network but a loopback of its own, and where no
/// process outlives it. Returns only if it cannot.
fn isolate(program: &Path, arguments: &[String]) -> io::Error {
    let mut command = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        command.arg("--map-root-user");
    }
    command.args(["--net", "--pid", "--kill-child", "--mount-proc"]);
    // A namespace's first process is deaf to Ctrl-C, so a shell takes that place.
    command.args(["sh", "-c", r#""$@"; exit"#, "sh"]).arg(program).args(arguments);
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default());
    // The rig's gateway runs as a VMM's does, and the peers and the client get the same.
    command.envs(caisson_jail::ENVIRONMENT.to_string_lossy().split_once('='));
    let error = command.env(ISOLATED, "1").env("PATH", path).exec();
    io::Error::other(format!("cannot run unshare ({error}); install util-linux"))
}
