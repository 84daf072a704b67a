//! Maven, whose plugins come through the grant too.

use caisson_rig::registries;

use crate::Sandbox;

const REPOSITORY: &str = "https://index.test/m2";
/// Java takes its home from `/etc/passwd`.
const MVN: &str = "MAVEN_OPTS=\"-Duser.home=$HOME -XX:TieredStopAtLevel=1\" mvn -q -B -C";

fn project(dependency: &str) -> String {
    format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>test.mine</groupId>\
         <artifactId>app</artifactId><version>1</version><dependencies><dependency>\
         <groupId>test.acme</groupId><artifactId>{dependency}</artifactId><version>1.0.0</version>\
         </dependency></dependencies></project>"
    )
}

/// `GROUP:ARTIFACT:VERSION:GOAL`, with a version that Debian has installed.
fn goal(plugin: &str, goal: &str) -> String {
    let folder = format!("/usr/share/maven-repo/org/apache/maven/plugins/maven-{plugin}-plugin");
    let mut versions = std::fs::read_dir(folder).unwrap().map(Result::unwrap);
    let is_real = |it: &std::fs::DirEntry| {
        let jar = format!("maven-{plugin}-plugin-{}.jar", it.file_name().display());
        it.path().join(jar).exists()
    };
    let version = versions.find(is_real).unwrap().file_name();
    format!("org.apache.maven.plugins:maven-{plugin}-plugin:{}:{goal}", version.display())
}

#[test]
fn maven_resolves_the_named_artifact_and_no_other_and_cannot_deploy() {
    let sandbox = Sandbox::with_registry("maven", REPOSITORY);
    registries::maven_plugins(&sandbox.site, REPOSITORY);
    for name in ["demo", "other"] {
        registries::maven(&sandbox.site, REPOSITORY, name);
        sandbox.write(&format!("{name}.xml"), &project(name));
    }
    // Whatever this system's plugins depend on.
    let groups = std::fs::read_dir("/usr/share/maven-repo").unwrap();
    let groups: String =
        groups.map(|it| format!(",{}:*", it.unwrap().file_name().display())).collect();
    sandbox.enforce(&format!("grants = ['maven=test.acme:demo{groups}']"));

    let compile = |name| format!("{MVN} -f {name}.xml {} >&2", goal("compiler", "compile"));
    let jar = ".m2/repository/test/acme/demo/1.0.0/demo-1.0.0.jar";
    let script = format!("{}\npython -m zipfile -e {jar} . && cat greeting", compile("demo"));
    assert_eq!(sandbox.sh(&script).ok(), "hello from demo\n");
    assert_eq!(sandbox.denials(), [""; 0]);
    assert!(sandbox.sh(&compile("other")).failed().contains("403"));
    assert!(!sandbox.site.requests().iter().any(|seen| seen.target.contains("acme/other")));

    let deploy = format!(
        "cp {jar} mine.jar; {MVN} {} -Durl={REPOSITORY} -Dfile=mine.jar -DgroupId=test.acme \
         -DartifactId=demo -Dversion=2 >&2",
        goal("deploy", "deploy-file")
    );
    sandbox.assert_nothing_else_gets_out(Some(&deploy));
}
