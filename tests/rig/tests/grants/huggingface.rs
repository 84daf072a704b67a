//! Hugging Face's own client.

use caisson_rig::registries;

use crate::{INDEX, Sandbox, TOKEN};

#[test]
fn hf_downloads_the_named_repositories_and_no_other_and_cannot_upload() {
    let sandbox = Sandbox::new();
    for name in ["acme/tiny", "datasets/acme/data", "acme/other"] {
        registries::huggingface(&sandbox.site, INDEX, "https://eu.files.test", name);
    }
    sandbox.site.demand("index.test", &format!("Bearer {TOKEN}"));
    sandbox.enforce(&format!(
        "[[grants]]\ntool = 'huggingface'\nurl = '{INDEX}'\ndownloads = ['https://*.files.test']
        secret = 'token'\npackages = ['acme/tiny', 'datasets/acme/data']"
    ));
    let script = "hf download acme/tiny --local-dir model >&2
        hf download acme/data greeting --repo-type dataset --local-dir data >&2
        cat model/greeting model/weights.bin data/greeting";
    let wanted = "hello from acme/tiny\nweights\nhello from datasets/acme/data\n";
    assert_eq!(sandbox.sh(script).ok(), wanted);
    assert_eq!(sandbox.denials(), [""; 0]);
    assert_eq!(sandbox.learned_packages("huggingface"), ["acme/tiny", "datasets/acme/data"]);
    let downloads = sandbox.site.requests_to("eu.files.test");
    assert!(
        !downloads.is_empty() && downloads.iter().all(|it| it.header("authorization").is_none())
    );

    sandbox.sh("hf download acme/other").failed();
    assert!(!sandbox.site.requests().iter().any(|seen| seen.target.contains("other")));
    sandbox.site.stop_demanding("index.test");
    sandbox.assert_nothing_else_gets_out(Some("hf upload acme/tiny model/greeting --token mine"));
}
