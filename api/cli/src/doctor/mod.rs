//! `caisson doctor`: what this host gives, shown by running a guest, and what to do about what it
//! lacks.

mod check;
mod processor;

use std::collections::BTreeMap;
use std::path::Path;

use caisson_model::{Code, Error, Result};
use caisson_service::{Accel, doctor};
use serde::Serialize;

use self::check::Check;
use self::processor::Processor;
use crate::host::Host;
use crate::{print, progress};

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

pub(crate) async fn perform(host: &Host) -> Result<u8> {
    let chosen = host.config()?.accel;
    let kvm = doctor::kvm().await.map(|()| "it runs guest code".into());
    let qemu =
        doctor::qemu().map(|path| format!("{} can stand in for KVM, slowly", path.display()));
    let opened = async {
        let caisson = host.embedded().await?;
        doctor::data_folder(caisson).await.map(|folder| (caisson, folder))
    };
    let opened = opened.await;
    let (accel, can_start) = match chosen {
        Accel::Auto | Accel::Kvm if kvm.is_ok() => (Accel::Kvm, true),
        Accel::Kvm => (Accel::Kvm, false),
        Accel::Auto | Accel::Emulated => (Accel::Emulated, qemu.is_ok()),
    };
    let folder = opened.as_ref().map(|(_, folder)| folder.display().to_string());
    let mut checks = vec![
        Check::of("kvm", "missing", kvm),
        Check::of("qemu", "missing", qemu),
        Check::of("data folder", "failed", folder),
    ];

    let caisson = opened.ok().map(|(caisson, _)| caisson);
    let guest = match caisson {
        Some(caisson) if can_start => {
            let ran = progress::during("booting a guest", doctor::guest(caisson)).await;
            let told =
                |kernel| format!("{kernel} booted in the jail, was restored, and ran a command");
            Check::of("guest", "failed", ran.map(told).map_err(|error| with_remedy(&error, accel)))
        }
        _ => Check::of("guest", "not tried", Err("mend what is above first")),
    };
    let ok = guest.ok;
    checks.push(guest);
    match doctor::jail(caisson) {
        Ok(layers) => checks.extend(layers.into_iter().map(Check::of_layer)),
        Err(error) => checks.push(Check::of("jail", "failed", Err(error))),
    }
    let processor = Processor::read(Path::new("/sys/devices/system/cpu"));
    checks.extend(processor.checks());
    let Processor { vulnerabilities, smt } = processor;
    host.show(&Report { ok, accel, checks, vulnerabilities, smt }, show)?;
    Ok((!ok).into())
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
