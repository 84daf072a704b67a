//! The small object that binds a bucket to one fleet.

use caisson_model::{Code, Error, Result};

use crate::bucket::{Bucket, MARKER};

const HEADER: &str = "caisson bucket, format ";
const VERSION: u32 = 1;
const MAX_BYTES: u64 = 4096;

impl Bucket {
    /// Refuses a bucket that is missing, cannot be written or is another fleet's, and marks a new
    /// one as this fleet's. `is_used` says that the catalog has objects, so no new one will do.
    pub async fn check(&self, fleet_id: &str, is_used: bool) -> Result<()> {
        if !self.has_marker_of(fleet_id).await? {
            if is_used {
                return Err(self.refusal(&format!(
                    "has no {MARKER}, so it is not where this fleet's objects are; check `bucket`"
                )));
            }
            // Some servers would make a missing bucket at the first write.
            self.request(self.store().list_with_delimiter(Some(&MARKER.into()))).await?;
        }
        // Writing it again shows that this host may write.
        self.put(&MARKER.into(), format!("{HEADER}{VERSION}\n{fleet_id}\n").into()).await?;
        if !self.has_marker_of(fleet_id).await? {
            return Err(self.refusal("does not return what was just written to it"));
        }
        self.note_marker();
        Ok(())
    }

    /// False if there is no marker, and an error if there is any other.
    async fn has_marker_of(&self, fleet_id: &str) -> Result<bool> {
        let Some((bytes, _)) = self.get(&MARKER.into(), 0..MAX_BYTES).await? else {
            return Ok(false);
        };
        let text = String::from_utf8_lossy(&bytes);
        let mut lines = text.lines();
        let version = lines.next().and_then(|line| line.strip_prefix(HEADER)?.parse::<u32>().ok());
        let problem = match (version, lines.next()) {
            (Some(VERSION), Some(id)) if id == fleet_id => return Ok(true),
            (Some(VERSION), Some(_)) => "belongs to the fleet of another database; check `bucket`",
            (Some(newer), _) if newer > VERSION => "is from a newer caisson; upgrade caisson",
            _ => &format!("has a damaged {MARKER}; restore it"),
        };
        Err(self.refusal(problem))
    }

    fn refusal(&self, problem: &str) -> Error {
        Error::new(Code::Corrupt, format!("the bucket {} {problem}", self.url()))
    }
}
