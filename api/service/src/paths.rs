//! Checks a path in a guest.

use caisson_agent_protocol::unescape_path;
use caisson_files::MAX_PATH;
use caisson_model::{Error, Result};

/// A guest's path, which must be absolute. `\xNN` in it is a byte that is not UTF-8.
pub fn checked(path: &str) -> Result<String> {
    let length = unescape_path(path).as_os_str().len();
    if !path.starts_with('/') || path.contains('\0') || length > MAX_PATH {
        let rule = format!("be absolute, have no NUL, and be at most {MAX_PATH} bytes");
        return Err(Error::invalid(format!("the path {path:.200?} must {rule}")));
    }
    Ok(path.into())
}
