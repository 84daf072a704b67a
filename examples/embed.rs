//! Runs a sandbox inside this program, with no daemon: it is snapshotted, broken and rolled back.
//!
//!     cargo build --release --example embed

use caisson::{Caisson, Config, NewCommand, NewSandbox, NewSnapshot};

#[tokio::main]
async fn main() -> caisson::Result<()> {
    let caisson = Caisson::open(Config::default()).await?;
    let sandbox = caisson.create(NewSandbox::default()).await?;
    sandbox.write("/work/task.sh", "echo Linux $(uname -r)").await?;

    let snapshot = sandbox.snapshot(NewSnapshot::default()).await?;
    sandbox.run(NewCommand::shell("rm -rf /work /bin")).await?;
    sandbox.rollback(&snapshot.id).await?;
    print!("{}", sandbox.run(NewCommand::argv(["sh", "/work/task.sh"])).await?.stdout);

    caisson.snapshot(&snapshot.id)?.delete().await?;
    caisson.close().await;
    Ok(())
}
