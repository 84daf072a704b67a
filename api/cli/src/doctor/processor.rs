//! What the kernel says of side channels in the processor, which no jail closes.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::check::Check;

const UPDATE: &str = "update the kernel and the microcode, and boot without mitigations=off";
const TURN_OFF_SMT: &str = "if tenants distrust each other, boot with nosmt";

pub(super) struct Processor {
    pub vulnerabilities: BTreeMap<String, String>,
    pub smt: Option<bool>,
}

impl Processor {
    /// `folder` is sysfs's `devices/system/cpu`.
    pub fn read(folder: &Path) -> Self {
        let text = |path: &Path| Some(fs::read_to_string(path).ok()?.trim().to_owned());
        let entries = fs::read_dir(folder.join("vulnerabilities")).into_iter().flatten().flatten();
        let vulnerabilities = entries
            .filter_map(|entry| Some((entry.file_name().into_string().ok()?, text(&entry.path())?)))
            .collect();
        Self { vulnerabilities, smt: text(&folder.join("smt/active")).map(|active| active == "1") }
    }

    /// One for SMT, one for all the flaws, and one for each flaw that the processor has.
    pub fn checks(&self) -> Vec<Check> {
        let unreported = || "the kernel does not say; mount /sys".to_owned();
        let smt = match self.smt {
            Some(false) => Ok("no two threads share a core".into()),
            Some(true) => Err(format!("sandboxes can share a core and its caches; {TURN_OFF_SMT}")),
            None => Err(unreported()),
        };
        let flaws: Vec<_> = (self.vulnerabilities.iter())
            .filter(|(_, state)| *state != "Not affected")
            .map(|(name, state)| Check::of(&format!("cpu: {name}"), "exposed", judge(state)))
            .collect();
        let (known, exposed) =
            (self.vulnerabilities.len(), flaws.iter().filter(|flaw| !flaw.ok).count());
        let all = match (known, exposed) {
            (0, _) => Err(unreported()),
            (_, 0) => {
                Ok(format!("each of the {known} that the kernel knows is absent or mitigated"))
            }
            _ => Err(format!("{exposed} of the {known} that the kernel knows; see below")),
        };
        let first = [
            Check::of("cpu: smt", "exposed", smt),
            Check::of("cpu: vulnerabilities", "exposed", all),
        ];
        first.into_iter().chain(flaws).collect()
    }
}

/// A line may name a mitigation, and then a part that is still vulnerable.
fn judge(state: &str) -> Result<String, String> {
    let plain = state.to_lowercase();
    if plain.replace("smt vulnerable", "").contains("vulnerable") {
        Err(format!("{state}; {UPDATE}"))
    } else if plain.contains("smt vulnerable") {
        Err(format!("{state}; {TURN_OFF_SMT}"))
    } else if plain.contains("unknown") {
        Err(format!("{state}; in a virtual machine, ask its provider"))
    } else {
        Ok(state.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flaw_that_is_even_partly_open_is_exposed_and_has_its_remedy() {
        let folder = tempfile::tempdir().unwrap();
        assert!(Processor::read(folder.path()).checks().iter().all(|check| !check.ok));
        for (file, text) in [
            ("smt/active", "1"),
            ("vulnerabilities/itlb_multihit", "KVM: Mitigation: Split huge pages"),
            ("vulnerabilities/mds", "Mitigation: Clear CPU buffers; SMT vulnerable"),
            ("vulnerabilities/meltdown", "Not affected"),
            ("vulnerabilities/spectre_v2", "Mitigation: Retpolines; BHI: Vulnerable"),
            ("vulnerabilities/srbds", "Unknown: Dependent on hypervisor status"),
        ] {
            let path = folder.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let checks = Processor::read(folder.path()).checks();
        let expected = [
            ("cpu: smt", false, "nosmt"),
            ("cpu: vulnerabilities", false, "3 of the 5"),
            ("cpu: itlb_multihit", true, "Split huge pages"),
            ("cpu: mds", false, "nosmt"),
            ("cpu: spectre_v2", false, "microcode"),
            ("cpu: srbds", false, "provider"),
        ];
        assert_eq!(checks.len(), expected.len());
        for (check, (name, ok, word)) in checks.iter().zip(expected) {
            assert_eq!((&*check.name, check.ok, check.detail.contains(word)), (name, ok, true));
        }
    }
}
