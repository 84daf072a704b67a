//! `caisson doctor`: what this host gives, and what to do about what it lacks.

use caisson_launch::{Accel, find_qemu, probe_jail, probe_kvm};
use serde::Serialize;

use super::{Host, print};
use crate::assets;
use crate::error::Result;

#[derive(Serialize)]
struct Report {
    /// Whether sandboxes can run here.
    ok: bool,
    /// How they would.
    accel: Accel,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: String,
    ok: bool,
    detail: String,
}

impl Check {
    fn of(name: &str, outcome: Result<String, impl ToString>) -> Self {
        Self {
            name: name.into(),
            ok: outcome.is_ok(),
            detail: outcome.unwrap_or_else(|why| why.to_string()),
        }
    }
}

pub(super) async fn perform(host: &Host) -> Result<u8> {
    let config = host.config()?;
    let kvm = Check::of(
        "kvm",
        probe_kvm(&assets::programs()?).await.map(|()| "it runs guest code".into()),
    );
    let qemu = Check::of(
        "qemu",
        find_qemu().map(|path| format!("{} can stand in for KVM, slowly", path.display())),
    );
    let usable = host.engine().await.and_then(|caisson| {
        caisson.engine.layers.check_room(0)?;
        Ok(caisson.engine.folder.root().display().to_string())
    });
    let folder = Check::of("data folder", usable);
    let accel = match config.accel {
        Accel::Auto if kvm.ok => Accel::Kvm,
        Accel::Auto => Accel::Emulated,
        chosen => chosen,
    };
    let ok = folder.ok && if accel == Accel::Kvm { kvm.ok } else { qemu.ok };

    let mut checks = vec![kvm, qemu, folder];
    match probe_jail() {
        Ok(layers) => checks.extend(layers.into_iter().map(|layer| Check {
            name: format!("jail: {}", layer.name),
            ok: layer.active,
            detail: layer.detail,
        })),
        Err(error) => checks.push(Check::of("jail", Err(error))),
    }
    host.show(&Report { ok, accel, checks }, |report| {
        let row = |check: &Check| [check.name.clone(), if check.ok { "ok" } else { "missing" }.into(), check.detail.clone()];
        print::table(["CHECK", "RESULT", "DETAIL"], report.checks.iter().map(row));
        print::line(match (ok, accel) {
            (false, _) => "\nSandboxes cannot run here until what is missing above is mended.",
            (_, Accel::Kvm) => "\nSandboxes run on this host's KVM.",
            _ => "\nSandboxes run emulated, with their jail inside the emulated host. That is slow, and for trying and testing.",
        });
    })?;
    Ok((!ok).into())
}
