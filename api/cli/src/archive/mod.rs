//! Local files for a guest, each of them whole; and a guest's tar, which is hostile, as local files.

mod left_out;
#[cfg(test)]
mod tests;
mod unpack;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use caisson_files::{PackError, WholeFile, is_kernel_made, open_folder};
use caisson_model::ByteStream;
use caisson_workspace::written_by;

pub(crate) use self::left_out::LeftOut;
pub(crate) use self::unpack::unpack;
use crate::local::about;

/// A tar of what `folder` holds. Symbolic links stay links.
pub(crate) fn pack(folder: PathBuf) -> ByteStream {
    written_by(move |out| {
        let (handle, mut left_out) = (open_folder(&folder), LeftOut::default());
        let note = |path: &Path, what: &str| left_out.add(path, what);
        let packed = caisson_files::pack(&handle.map_err(about(&folder))?, ".".as_ref(), out, note);
        left_out.print();
        packed.map_err(|PackError { member, cause }| about(&folder.join(member))(cause))
    })
}

/// A file as it is now, or all that comes from a pipe or a device.
pub(crate) fn whole_file(path: PathBuf) -> ByteStream {
    written_by(move |out| {
        let mut copy = || {
            let mut file = File::open(&path)?;
            match file.metadata()?.is_file() && !is_kernel_made(&file)? {
                true => io::copy(&mut WholeFile::new(file)?, out)?,
                false => io::copy(&mut file, out)?,
            };
            out.flush()
        };
        copy().map_err(about(&path))
    })
}
