//! `caisson doctor`: what this host gives, shown by running a guest, and what to do about what it
//! lacks.

mod processor;

use std::collections::BTreeMap;
use std::path::Path;

use caisson_launch::{Accel, JailLayer, LaunchError, find_qemu, probe_jail, probe_kvm};
use serde::Serialize;

use self::processor::Processor;
use super::{Host, print, progress};
use crate::error::{Code, Error, Result};
use crate::image::{self, Wanted};
use crate::machine::Machine;
use crate::{Caisson, NewCommand, NewSandbox, assets};

#[derive(Serialize)]
struct Report {
    /// Whether a sandbox has just run here.
    ok: bool,
    /// How sandboxes run, or would.
    accel: Accel,
    checks: Vec<Check>,
    /// Each of the processor's flaws that the kernel knows, with what it says of it.
    vulnerabilities: BTreeMap<String, String>,
    /// Whether two threads share a core, if the kernel says.
    smt: Option<bool>,
}

#[derive(Serialize)]
struct Check {
    name: String,
    ok: bool,
    /// What was found. After a failure it ends with the remedy.
    detail: String,
    /// The word for a failure.
    #[serde(skip)]
    otherwise: &'static str,
}

impl Check {
    fn of(name: &str, otherwise: &'static str, outcome: Result<String, impl ToString>) -> Self {
        let ok = outcome.is_ok();
        Self {
            name: name.into(),
            ok,
            detail: outcome.unwrap_or_else(|why| why.to_string()),
            otherwise,
        }
    }

    fn of_layer(JailLayer { name, active, detail }: JailLayer) -> Self {
        Self { name: format!("jail: {name}"), ok: active, detail, otherwise: "missing" }
    }
}

pub(super) async fn perform(host: &Host) -> Result<u8> {
    let chosen = host.config()?.accel;
    let kvm = match probe_kvm(&assets::programs()?).await {
        Ok(()) => Ok("it runs guest code".into()),
        Err(LaunchError::NoKvm(fault)) => Err(format!("{}; {}", fault.cause, fault.remedy)),
        Err(error) => Err(error.to_string()),
    };
    let qemu = find_qemu().map(|path| format!("{} can stand in for KVM, slowly", path.display()));
    let engine = host.engine().await;
    let engine = engine.and_then(|caisson| caisson.engine.layers.check_room(0).map(|()| caisson));
    let (accel, can_start) = match chosen {
        Accel::Auto | Accel::Kvm if kvm.is_ok() => (Accel::Kvm, true),
        Accel::Kvm => (Accel::Kvm, false),
        Accel::Auto | Accel::Emulated => (Accel::Emulated, qemu.is_ok()),
    };
    let folder = engine.as_ref().map(|caisson| caisson.engine.folder.root().display().to_string());
    let mut checks = vec![
        Check::of("kvm", "missing", kvm),
        Check::of("qemu", "missing", qemu),
        Check::of("data folder", "failed", folder),
    ];

    let mut jail = None;
    let guest = match engine {
        Ok(caisson) if can_start => {
            let ran = progress::during("booting a guest", async {
                let launcher = caisson.engine.launcher().await.map_err(|it| it.to_string())?;
                jail = Some(launcher.qemu_jail().map_or_else(|| launcher.jail(), <[_]>::to_vec));
                run_a_guest(caisson).await.map_err(|error| with_remedy(&error, accel))
            });
            Check::of("guest", "failed", ran.await)
        }
        _ => Check::of("guest", "not tried", Err("mend what is above first")),
    };
    let ok = guest.ok;
    checks.push(guest);
    match jail.map_or_else(probe_jail, Ok) {
        Ok(layers) => checks.extend(layers.into_iter().map(Check::of_layer)),
        Err(error) => checks.push(Check::of("jail", "failed", Err(error))),
    }
    let processor = Processor::read(Path::new("/sys/devices/system/cpu"));
    checks.extend(processor.checks());
    let Processor { vulnerabilities, smt } = processor;
    host.show(&Report { ok, accel, checks, vulnerabilities, smt }, show)?;
    Ok((!ok).into())
}

/// Does what a user's first task does, and says so.
async fn run_a_guest(caisson: &Caisson) -> Result<String> {
    let Caisson { engine, caller, .. } = caisson;
    // A create only restores, if the folder has a guest that booted before the host changed.
    let image = engine.image(caller, image::DEFAULT).await?;
    let size = Wanted::default().size_for(engine, &image)?;
    Machine::start(engine, size, &image.stack).await?.kill().await;

    let sandbox = caisson.create(NewSandbox::default()).await?;
    let ran = sandbox.run(NewCommand::argv(["uname", "-sr"])).await;
    sandbox.delete().await?;
    match ran? {
        ran if ran.exit_code == Some(0) => {
            Ok(format!("{} booted in the jail, was restored, and ran a command", ran.stdout.trim()))
        }
        ran => Err(Error::new(Code::SandboxFailed, format!("uname failed in it: {}", ran.stderr))),
    }
}

/// Errors of other kinds name their own remedy.
fn with_remedy(error: &Error, accel: Accel) -> String {
    let remedy = match (error.code(), accel) {
        (Code::SandboxFailed | Code::Incompatible, Accel::Kvm) => {
            "try cpu_model = \"x86-64-v2\" or --accel emulated, and report this output as a bug"
        }
        (Code::SandboxFailed, _) => "on a slow or busy host, raise limits.guest_timeout_seconds",
        _ => return error.to_string(),
    };
    format!("{error}; {remedy}")
}

fn show(report: &Report) {
    let row = |check: &Check| {
        let result = if check.ok { "ok" } else { check.otherwise };
        [check.name.clone(), result.into(), check.detail.clone()]
    };
    print::table(["CHECK", "RESULT", "DETAIL"], report.checks.iter().map(row));
    print::line(match (report.ok, report.accel) {
        (false, _) => "\nSandboxes cannot run here until the check named guest passes.",
        (_, Accel::Kvm) => "\nSandboxes run on this host's KVM.",
        _ => {
            "\nSandboxes run emulated. That is slow, and for trying and testing. The jail above is \
             QEMU's, and each VMM has its own inside."
        }
    });
}
