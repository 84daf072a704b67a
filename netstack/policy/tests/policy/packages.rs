//! What the grants for Go, Maven, conda and Hugging Face open, with and without `packages`.

use crate::grants::{gets, granted};
use crate::sent;

#[test]
fn go_covers_a_module_with_those_below_it_and_only_lists_those_above() {
    gets(
        &granted("'go=a.test/Acme/lib'"),
        "index.test/go/a.test/!acme/lib/@v/list index.test/go/a.test/%21acme/lib/v2/@v/v2.0.0.zip
         index.test/go/a.test/!acme/@v/v1.0.0.info index.test/go/sumdb/sum.test/tile/8/0/x001/234.p/5
         index.test/go/sumdb/sum.test/lookup/a.test/!acme/lib@v1.0.0",
        "index.test/go/a.test/acme/lib/@v/list index.test/go/a.test/!acme/library/@v/list
         index.test/go/a.test/!acme/@v/v1.0.0.zip index.test/go/b.test/a.test/!acme/lib/@v/list
         index.test/go/sumdb/sum.test/lookup/b.test/x@v1.0.0 files.test/a.zip
         index.test/go/a.test/!acme/lib/../../../b.test/x/@v/list",
    );
}

#[test]
fn maven_covers_an_artifact_or_a_whole_group() {
    gets(
        &granted("'maven=org.acme:lib_2.13,com.example:*'"),
        "index.test/m2/org/acme/lib_2.13/1.0/lib_2.13-1.0.jar.sha1
         index.test/m2/org/acme/lib_2.13/maven-metadata.xml index.test/m2/org/acme/maven-metadata.xml
         index.test/m2/com/example/deep/any/1-SNAPSHOT/maven-metadata.xml",
        "index.test/m2/org/acme/other/1.0/other-1.0.jar index.test/m2/org/acme/lib_2x13/1.0/a.jar
         index.test/m2/com/examples/any/1/a.jar index.test/com/example/any/1/a.jar",
    );
}

#[test]
fn conda_covers_one_channel_and_no_longer_name() {
    gets(
        &granted("'conda=numpy'"),
        "index.test/forge/noarch/repodata.json.zst index.test/forge/linux-64/numpy-2.1.0-py312h1_0.conda",
        "index.test/forge/linux-64/numpy-base-2.1.0-py312h1_0.conda index.test/other/noarch/repodata.json",
    );
}

#[test]
fn huggingface_reads_repositories_and_none_of_the_accounts_routes() {
    let closed = "hub.test/api/whoami-v2 hub.test/api/settings/tokens hub.test/api/models
         hub.test/api/models/acme/tiny/xet-write-token/main hub.test/api/models/acme/tiny/jwt
         hub.test/acme/tiny.git/info/refs files.test/blob";
    gets(&granted("'huggingface'"), "hub.test/any/one/resolve/main/a%20b.json", closed);
    let narrowed = granted("'huggingface=acme/*,datasets/lab/data'");
    gets(
        &narrowed,
        "hub.test/api/models/acme/tiny/revision/refs%2Fpr%2F1 hub.test/api/datasets/lab/data/tree/main
         hub.test/datasets/lab/data/resolve/main/train/0.parquet",
        &format!(
            "{closed} hub.test/lab/data/resolve/main/a hub.test/datasets/acme/tiny/resolve/main/a
             hub.test/api/models/other/tiny"
        ),
    );
    let listing = "GET https://hub.test/api/models/acme/tiny/tree/main?recursive=true&cursor=data";
    assert_eq!(sent(&narrowed, listing)[0], "/api/models/acme/tiny/tree/main?recursive=true");
}
