//! Python's project managers, whose lock files name their index.

use caisson_rig::registries;

use crate::{FILES, INDEX, Sandbox, find};

const PROJECT: &str = "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.9'
dependencies = ['demo']\n";
const GREET: &str = ".venv/bin/python -c 'import demo; print(demo.greet())'";

#[test]
fn uv_syncs_a_lock_file_that_spells_the_index_as_the_host_does() {
    for index in ["https://index.test/simple", "https://index.test/simple/"] {
        let mut sandbox = Sandbox::new();
        registries::pip(&sandbox.site, INDEX, FILES, "demo");
        sandbox.write("pyproject.toml", PROJECT);
        sandbox.enforce("allow = ['*.test']");
        sandbox.sh(&format!("UV_DEFAULT_INDEX={index} uv -q -n lock")).ok();

        sandbox.registries = find("pip", &format!("pip = ['{index}', '{FILES}']"), &[]);
        sandbox.enforce("grants = ['pip']");
        assert_eq!(sandbox.sh(&format!("uv -q sync --locked\n{GREET}")).ok(), "hello from demo\n");
        assert_eq!(sandbox.denials(), [""; 0]);
    }
}

#[test]
fn poetry_locks_and_installs_from_its_own_index() {
    let mut sandbox = Sandbox::new();
    let ask = "from poetry.repositories.pypi_repository import PyPiRepository as R; print(R().url)";
    let index = sandbox.sh(&format!("python -c '{ask}'")).ok();
    let (origin, _) = index.split_once("/simple").unwrap();
    registries::pip_json(&sandbox.site, origin, FILES, "demo");
    sandbox.registries = find("pip", &format!("pip = ['{origin}/simple', '{FILES}']"), &[]);
    sandbox.write("pyproject.toml", PROJECT);
    sandbox.enforce("grants = [{ tool = 'pip', packages = ['demo'] }]");
    let script = format!("uv -q venv && poetry install --no-root >&2\n{GREET}");
    assert_eq!(sandbox.sh(&script).ok(), "hello from demo\n");
    assert_eq!(sandbox.denials(), [""; 0]);
    assert_eq!(sandbox.learned_packages("pip"), ["demo"]);
}
