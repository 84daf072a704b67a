//! The upstream of the HTTPS rows. It answers 401 without the credential, and echoes it otherwise.

use std::fs::File;
use std::io::{self, Write};

use caisson_rig::{TestCa, pattern};

use crate::network::peers::nginx;
use crate::program::Program;

pub const HOST: &str = "api.test";
/// Ports can be fixed, since the network namespace is ours alone.
pub const PORT: u16 = 8443;
pub const SECRET: &str = "bench-4f9d27c1a86e03b5d7f2c9481e6a0b3d";
/// The lengths of the bodies under `/large/` and `/small/`.
pub const LARGE: u64 = 64 << 20;
pub const SMALL: u64 = 256;

pub struct Origin {
    _nginx: Program,
}

impl Origin {
    pub fn start(ca: &TestCa) -> io::Result<Self> {
        let dir = tempfile::tempdir()?;
        for (name, length) in [("large", LARGE), ("small", SMALL)] {
            let mut file = File::create(dir.path().join(name))?;
            pattern::pieces(length).try_for_each(|piece| file.write_all(piece))?;
        }
        let http = format!(
            r#"open_file_cache max=8; output_buffers 2 256k;
            server {{
                listen 127.0.0.1:{PORT} ssl; root .;
                if ($http_authorization != "Bearer {SECRET}") {{ return 401; }}
                add_header X-Echo $http_authorization;
                location /large/ {{ try_files /large =404; }}
                location /small/ {{ try_files /small =404; }}
            }}"#
        );
        Ok(Self { _nginx: nginx::start(ca, dir, PORT, "1", &http)? })
    }
}
