//! `caisson host`.

use caisson_client::escape;
use caisson_model::{HostInfo, Page, Result};
use serde_json::json;

use crate::host::Host;
use crate::{print, progress};

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// List the hosts
    #[command(alias = "list")]
    Ls,
    /// Have a host take no more work, and wait until its sandboxes have moved to others
    Drain {
        /// The host's name
        name: String,
    },
    /// Have a host take work again
    Undrain {
        /// The host's name
        name: String,
    },
}

impl Action {
    pub async fn perform(self, host: &Host) -> Result<()> {
        let client = host.daemon()?;
        let change = async |name: &str, verb: &str| {
            let route = format!("/hosts/{}/{verb}", escape(name));
            let info: HostInfo = progress::during(verb, client.post(&route, &json!({}))).await?;
            host.show(&info, |_| {})
        };
        match self {
            Self::Ls => host.show(&client.list("/hosts").await?, |page: &Page<HostInfo>| {
                let headings = ["NAME", "STATE", "SANDBOXES", "FREE_MEMORY_MIB", "VERSION"];
                print::table(headings, page.items.iter().map(row));
            }),
            Self::Drain { name } => change(&name, "drain").await,
            Self::Undrain { name } => change(&name, "undrain").await,
        }
    }
}

fn row(host: &HostInfo) -> [String; 5] {
    [
        host.name.clone(),
        print::word(&host.state),
        host.sandboxes.to_string(),
        host.free_memory_mib.to_string(),
        host.version.clone(),
    ]
}
