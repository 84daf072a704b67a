//! Lists the files that the console serves: those in `web`, and the terminal widget's under `xterm/`.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=web");
    println!("cargo::rerun-if-changed=fetch-xterm");
    let here = env::current_dir()?;
    let fetched = Command::new(here.join("fetch-xterm")).stderr(Stdio::inherit()).output()?;
    if !fetched.status.success() {
        return Err("api/console/fetch-xterm failed".into());
    }
    let xterm = String::from_utf8(fetched.stdout)?;
    println!("cargo::rerun-if-changed={}", xterm.trim_end());

    let mut rows = String::new();
    list(&here.join("web"), "", &mut rows)?;
    list(Path::new(xterm.trim_end()), "xterm/", &mut rows)?;
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("files.rs"), format!("&[{rows}]"))?)
}

fn list(folder: &Path, prefix: &str, rows: &mut String) -> Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<std::io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let (path, name) = (entry.path(), format!("{prefix}{}", entry.file_name().display()));
        let media_type = match path.extension().and_then(|it| it.to_str()) {
            _ if path.is_dir() => {
                list(&path, &format!("{name}/"), rows)?;
                continue;
            }
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("js" | "mjs") => "text/javascript; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => continue,
        };
        writeln!(rows, "({name:?}, {media_type:?}, include_bytes!({path:?})),")?;
    }
    Ok(())
}
